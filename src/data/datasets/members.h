#pragma once

#include <functional>
#include <string>
#include <vector>

#include "data/source.h"

namespace rtrain::datasets {

// The option `datasets` as a map from name to member, in code point order of the names.
struct NamedMembers {
  NamedMembers(const Options& options, const std::function<OrderingOptions(const std::string& name)>& handed_down);

  // An InputError at `place` if there is no such member.
  size_t index_of(const std::string& name, const Setting& place) const;

  std::vector<std::string> names;
  std::vector<SourcePtr> sources;
};

// describe_source of one member. Nothing too if there is no such member, which opening the dataset will explain.
std::optional<Schema> describe_member(const Options& options, const std::string& name);

}  // namespace rtrain::datasets
