#include "ops/norm.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/rms_norm.h>

#include "ops/paths.h"

namespace rtrain::ops {

at::Tensor layer_norm(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& bias, double eps) {
  return at::layer_norm(widened(x), {x.size(-1)}, scale, bias, eps).to(x.scalar_type());
}

at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& bias, double eps) {
  const at::Tensor y = at::rms_norm(widened(x), {x.size(-1)}, scale, eps);
  return (bias.defined() ? y + bias : y).to(x.scalar_type());
}

}  // namespace rtrain::ops
