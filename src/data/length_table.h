#pragma once

#include <string>
#include <unordered_map>

#include "base/path.h"

namespace rtrain {

// A file with a literal dict of seq tag to length.
class LengthTable {
 public:
  explicit LengthTable(const Path& file);

  // A missing tag is an InputError.
  double of(const std::string& tag) const;

 private:
  Path file_;
  std::unordered_map<std::string, double> lengths_;
};

}  // namespace rtrain
