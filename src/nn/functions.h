#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <string_view>
#include <vector>

#include "config/options.h"

namespace rtrain {

// What an `activation` option names: relu, swish, log_softmax ... A cheap value.
class Function {
 public:
  // One of names().
  explicit Function(std::string_view name = "identity");
  static Function read(const Options& options, std::string_view key, const Function& fallback);
  static std::vector<std::string> names();

  std::string_view name() const;
  at::Tensor operator()(const at::Tensor& x) const;

 private:
  size_t index_ = 0;
};

}  // namespace rtrain
