#include "data/datasets/members.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"

namespace rtrain::datasets {

NamedMembers::NamedMembers(const Options& options,
                           const std::function<OrderingOptions(const std::string&)>& handed_down) {
  const Options members = options.child("datasets");
  names = members.keys();
  if (names.empty()) {
    throw options.error("datasets", "needs at least one member");
  }
  std::ranges::sort(names);
  for (const std::string& name : names) {
    sources.push_back(make_source(members.child(name), handed_down(name)));
  }
}

size_t NamedMembers::index_of(const std::string& name, const Setting& place) const {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    throw place.error("there is no member '{}' in datasets, only {}{}", name, fmt::join(names, ", "),
                      suggestion(name, names));
  }
  return found - names.begin();
}

std::optional<Schema> describe_member(const Options& options, const std::string& name) {
  const std::optional<Setting> member = options.child("datasets").find(name);
  return member ? describe_source(member->options()) : std::nullopt;
}

}  // namespace rtrain::datasets
