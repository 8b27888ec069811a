#include "ops/norm.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/rms_norm.h>

#include "kernels/cpu/norm.h"
#include "ops/differentiable.h"
#include "ops/paths.h"

namespace rtrain::ops {
namespace {

at::Tensor fast_norm(const at::Tensor& input, const at::Tensor& scale, const at::Tensor& bias, bool centred,
                     float eps) {
  const at::Tensor x = as_rows(input);
  TORCH_CHECK(scale.numel() == x.size(1), "a norm of ", scale.numel(), " features got ", x.size(1));
  const auto backward = [centred, eps](const at::Tensor& gradient, const Tensors& saved) -> Tensors {
    const auto& [x, scale, bias, statistics] = unpack<4>(saved);
    const at::Tensor x_gradient = x.new_empty(x.sizes());
    const std::vector<float> sums =
        kernels::normalize_backward({centred, eps, values_of(scale)}, matrix_of(x), statistics.const_data_ptr<float>(),
                                    matrix_of(gradient), matrix_of(x_gradient));
    const size_t size = sums.size() / 2;
    return {x_gradient, gradient_like(scale, {sums.data(), size}), gradient_like(bias, {sums.data() + size, size})};
  };
  const at::Tensor result = differentiable({x, scale, bias}, [&]() -> ForwardResult {
    const at::Tensor y = x.new_empty(x.sizes());
    const at::Tensor statistics = x.new_empty({x.size(0), 2}, at::kFloat);
    kernels::normalize({centred, eps, values_of(scale), values_of(bias)}, matrix_of(x), matrix_of(y),
                       statistics.mutable_data_ptr<float>());
    return {y, {x, scale, bias, statistics}, backward};
  });
  return with_rows_of(input, result);
}

}  // namespace

at::Tensor layer_norm(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& bias, double eps) {
  if (takes_fast_path(x)) {
    return fast_norm(x, scale, bias, true, static_cast<float>(eps));
  }
  return at::layer_norm(at_least_float32(x), {x.size(-1)}, scale, bias, eps).to(x.scalar_type());
}

at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& bias, double eps) {
  if (takes_fast_path(x)) {
    return fast_norm(x, scale, bias, false, static_cast<float>(eps));
  }
  const at::Tensor y = at::rms_norm(at_least_float32(x), {x.size(-1)}, scale, eps);
  return (bias.defined() ? y + bias : y).to(x.scalar_type());
}

}  // namespace rtrain::ops
