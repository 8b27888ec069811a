#pragma once

#include <ATen/core/Tensor.h>

// Over the last axis. `scale` and `bias` (which may be undefined) are float32; the result has the type of x.
namespace rtrain::ops {

at::Tensor layer_norm(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& bias, double eps);
at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& bias, double eps);

}  // namespace rtrain::ops
