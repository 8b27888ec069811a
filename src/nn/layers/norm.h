#pragma once

#include <ATen/core/Tensor.h>

#include "config/options.h"
#include "graph/context.h"
#include "graph/module.h"
#include "ops/norm.h"

namespace rtrain {

// layer_norm or rms_norm over the last axis. The result has the type of the input.
class Norm final : public Module {
 public:
  // `options` has the class, eps and with_bias: pass options.child_or_empty("norm"). The default is layer_norm.
  Norm(const Options& options, int64_t dim);

  at::Tensor forward(const at::Tensor& x, Context& context) const;
  // For operations that fuse this layer with others.
  ops::Norm settings() const;

 private:
  double eps_;
  bool centers_;
  const Parameter* scale_;
  const Parameter* bias_ = nullptr;
};

}  // namespace rtrain
