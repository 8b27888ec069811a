#include "graph/name_patterns.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/text.h"
#include "graph/network.h"

namespace rtrain {

bool NamePatterns::match(const std::string& name) const {
  return std::ranges::any_of(patterns_, [&](const std::string& pattern) {
    return fnmatch(pattern.c_str(), name.c_str(), 0) == 0 || fnmatch((pattern + ".*").c_str(), name.c_str(), 0) == 0;
  });
}

bool NamePatterns::match(const NamedParameter& parameter) const {
  return match(parameter.name) ||
         std::ranges::any_of(parameter.aliases, [&](const std::string& alias) { return match(alias); });
}

void NamePatterns::require_each_matches(const std::vector<NamedParameter>& parameters, std::string_view kind) const {
  NamePatterns one;
  for (const std::string& pattern : patterns_) {
    one.patterns_ = {pattern};
    if (std::ranges::none_of(parameters, [&](const NamedParameter& parameter) { return one.match(parameter); })) {
      throw InputError("{}: '{}' matches no {}{}", where_, excerpt(pattern, 200), kind,
                       parameters.empty() ? "" : "; they have names such as " + parameters[parameters.size() / 2].name);
    }
  }
}

}  // namespace rtrain
