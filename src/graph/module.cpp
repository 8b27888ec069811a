#include "graph/module.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <span>

namespace rtrain {

namespace init {

Initializer zeros() {
  return [](at::Tensor& value, Rng&) { value.zero_(); };
}

Initializer ones() {
  return [](at::Tensor& value, Rng&) { value.fill_(1); };
}

Initializer glorot(double scale) {
  return [scale](at::Tensor& value, Rng& rng) {
    // A matrix is a filter [out, in, window...] with a window of one.
    const int64_t window = value.numel() / (value.size(0) * value.size(1));
    const double limit = scale * std::sqrt(6.0 / static_cast<double>((value.size(0) + value.size(1)) * window));
    for (float& element : std::span(value.data_ptr<float>(), value.numel())) {
      element = static_cast<float>(limit * (2 * rng.uniform() - 1));
    }
  };
}

}  // namespace init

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

const Parameter* Module::add_parameter(std::string name, Shape shape, Initializer initializer) {
  auto parameter = std::make_unique<Parameter>();
  parameter->shape = std::move(shape);
  parameter->initializer = std::move(initializer);
  return parameters_.emplace_back(std::move(name), std::move(parameter)).second.get();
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
