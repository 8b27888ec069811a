#pragma once

#include <ATen/core/Tensor.h>

// Over the last axis. `scale` and `bias` (which may be undefined) are float32; the result has the type of x.
namespace rtrain::ops {

at::Tensor layer_norm(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& bias, double eps);
at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& bias, double eps);

// Layer norm, or RMS norm if it is not centred.
struct Norm {
  at::Tensor scale;
  at::Tensor bias;
  double eps;
  bool centred;
};

at::Tensor normalize(const at::Tensor& x, const Norm& norm);

// The norm after a Residual. If the residual's kernel has applied it too, `result` is set.
struct NextNorm {
  Norm norm;
  at::Tensor result = {};

  // Of the residual's sum.
  at::Tensor of(const at::Tensor& sum) const { return result.defined() ? result : normalize(sum, norm); }
};

}  // namespace rtrain::ops
