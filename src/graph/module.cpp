#include "graph/module.h"

#include <algorithm>
#include <iterator>

namespace rtrain {

std::vector<Parameter*> Module::all_parameters() const {
  std::vector<Parameter*> all;
  all.reserve(parameters_.size());
  for (const auto& [name, parameter] : parameters_) {
    all.push_back(parameter.get());
  }
  for (const auto& [name, child] : children_) {
    std::ranges::copy(child->all_parameters(), std::back_inserter(all));
  }
  return all;
}

Parameter* Module::add_parameter(std::string name, Shape shape, Initializer initializer) {
  auto parameter = std::make_unique<Parameter>();
  parameter->shape = std::move(shape);
  parameter->initializer = std::move(initializer);
  return parameters_.emplace_back(std::move(name), std::move(parameter)).second.get();
}

const Parameter* Module::add_matrix(std::string name, Shape shape, Parameter::Role role, Initializer initializer) {
  const Parameter* matrix = add_parameter(std::move(name), std::move(shape), std::move(initializer));
  parameters_.back().second->role = role;
  return matrix;
}

const Parameter* Module::add_buffer(std::string name, Shape shape, Initializer initializer) {
  const Parameter* buffer = add_parameter(std::move(name), std::move(shape), std::move(initializer));
  parameters_.back().second->is_buffer = true;
  return buffer;
}

void Module::add_alias(std::string name, const Parameter* parameter) {
  aliases_.emplace_back(std::move(name), parameter);
}

}  // namespace rtrain
