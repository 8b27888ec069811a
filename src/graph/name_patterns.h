#pragma once

#include <string>
#include <vector>

#include "config/options.h"

namespace rtrain {

struct NamedParameter;

// The shell's patterns over dotted names. One that matches a node or module stands for everything within it.
class NamePatterns {
 public:
  // None.
  NamePatterns() = default;
  NamePatterns(const Options& options, std::string_view key)
      : patterns_(options.strings(key)), where_(options.where(key)) {}

  bool empty() const { return patterns_.empty(); }
  bool match(const std::string& name) const;
  // By its name or an alias.
  bool match(const NamedParameter& parameter) const;
  // Throws an InputError for a pattern that matches none of these. `kind` says what they are.
  void require_each_matches(const std::vector<NamedParameter>& parameters, std::string_view kind) const;

 private:
  std::vector<std::string> patterns_;
  std::string where_;
};

}  // namespace rtrain
