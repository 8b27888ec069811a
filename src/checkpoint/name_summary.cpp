#include "checkpoint/name_summary.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <span>
#include <vector>

#include "base/text.h"

namespace rtrain {
namespace {

constexpr size_t kMostListedNames = 12;

// Empty if each of the name's prefixes is another's too.
std::string shortest_own_prefix(const std::string& name, const std::set<std::string>& others) {
  for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
    std::string prefix = name.substr(0, dot + 1);
    if (const auto other = others.lower_bound(prefix); other == others.end() || !other->starts_with(prefix)) {
      return prefix;
    }
  }
  return "";
}

}  // namespace

std::string summarize_names(const std::set<std::string>& names, const std::set<std::string>& others) {
  std::vector<std::string> parts;
  for (auto name = names.begin(); name != names.end();) {
    const std::string prefix = shortest_own_prefix(*name, others);
    const auto end = std::find_if(std::next(name), names.end(),
                                  [&](const std::string& next) { return prefix.empty() || !next.starts_with(prefix); });
    parts.push_back(excerpt(end == std::next(name) ? *name : prefix + "*", 200));
    name = end;
  }
  const size_t listed = std::min(parts.size(), kMostListedNames);
  return fmt::format("{}{}", fmt::join(std::span(parts).first(listed), ", "),
                     listed < parts.size() ? fmt::format(" and {} more", parts.size() - listed) : "");
}

}  // namespace rtrain
