#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <string_view>
#include <vector>

#include "config/options.h"
#include "ops/activation.h"

namespace rtrain {

// What an `activation` option names: relu, swish, log_softmax ... A cheap value.
class Function {
 public:
  // One of names().
  explicit Function(std::string_view name = "identity");
  static Function read(const Options& options, std::string_view key, const Function& fallback);
  static std::vector<std::string> names();

  ops::Activation activation() const { return activation_; }
  at::Tensor operator()(const at::Tensor& x) const { return ops::activate(x, activation_); }

 private:
  ops::Activation activation_;
};

}  // namespace rtrain
