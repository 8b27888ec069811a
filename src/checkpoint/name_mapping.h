#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/tensor_transform.h"
#include "config/options.h"

namespace rtrain {

// An entry of var_name_mapping. A `*` in `parameter` matches any number, such as that of a layer, and the `*`s in the
// names of the file's tensors stand for those numbers in turn.
struct MappingRule {
  // The transform with the numbers filled in, if the rule is for the parameter of this name.
  std::optional<TensorTransform> transform_for(const std::string& name) const;
  bool has_placeholder() const { return parameter.find('*') != std::string::npos; }

  std::string where;
  std::string parameter;
  TensorTransform transform;
};

// Whether the name is the pattern with a number for each `*`.
bool matches_with_numbers(std::string_view pattern, std::string_view name);

// In the order in which they win: a rule with fewer `*`s comes first.
std::vector<MappingRule> read_mapping_rules(const Options& mapping);

}  // namespace rtrain
