#pragma once

#include <ATen/core/Tensor.h>

#include "config/options.h"
#include "graph/context.h"
#include "graph/module.h"

namespace rtrain {

// Normalises each feature over all frames of the batch in training, and by running statistics otherwise
// (Ioffe and Szegedy, 2015).
class BatchNorm final : public Module {
 public:
  static constexpr const char* kClassName = "batch_norm";

  BatchNorm(const Options& options, int64_t dim);

  at::Tensor forward(const at::Tensor& x, bool then_swish, Context& context) const;

 private:
  double eps_;
  double momentum_;
  const Parameter* running_mean_;
  const Parameter* running_variance_;
  const Parameter* gamma_ = nullptr;
  const Parameter* beta_ = nullptr;
};

}  // namespace rtrain
