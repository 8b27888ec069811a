#include "ops/norm.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/rms_norm.h>

#include "kernels/cpu/norm.h"
#include "ops/column_sums.h"
#include "ops/differentiable.h"
#include "ops/paths.h"
#include "ops/run_task.h"

namespace rtrain::ops {
namespace {

at::Tensor fast_norm(const at::Tensor& input, const Norm& norm) {
  const at::Tensor x = as_rows(input);
  TORCH_CHECK(norm.scale.numel() == x.size(1), "a norm of ", norm.scale.numel(), " features got ", x.size(1));
  const auto eps = static_cast<float>(norm.eps);
  const auto backward = [centred = norm.centred, eps](const at::Tensor& gradient, const Tensors& saved) -> Tensors {
    const auto& [x, scale, bias, statistics] = unpack<4>(saved);
    const at::Tensor x_gradient = x.new_empty(x.sizes());
    const ColumnSums sums(x, kernels::NormTiles(x.size(0), x.size(1)).parts, x.size(1), 2);
    run_task(kernels::NormBackwardTask{{centred, eps, values_of(scale)},
                                       matrix_of(x),
                                       floats_of(statistics),
                                       matrix_of(gradient),
                                       matrix_of(x_gradient),
                                       sums.task()},
             x.device());
    return {x_gradient, sums.gradient_of(scale, 0), sums.gradient_of(bias, 1)};
  };
  const at::Tensor result = differentiable({x, norm.scale, norm.bias}, [&]() -> ForwardResult {
    const at::Tensor y = x.new_empty(x.sizes());
    const at::Tensor statistics = x.new_empty({x.size(0), 2}, at::kFloat);
    run_task(kernels::NormTask{{norm.centred, eps, values_of(norm.scale), values_of(norm.bias)},
                               matrix_of(x),
                               matrix_of(y),
                               floats_of(statistics)},
             x.device());
    return {y, {x, norm.scale, norm.bias, statistics}, backward};
  });
  return with_rows_of(input, result);
}

// Rows within a warp, and rows of several warps with a short last pack.
Tensors norm_trial(const at::TensorOptions& options) {
  Tensors all;
  for (const bool centred : {false, true}) {
    const int64_t size = centred ? 300 : 24;
    const at::Tensor x = (trial_input({7, size}, options, 1) + 0.5).requires_grad_();
    const at::Tensor scale = trial_input({size}, options.dtype(at::kFloat), 2).requires_grad_();
    const at::Tensor bias = trial_input({size}, options.dtype(at::kFloat), 3).requires_grad_();
    append(all, with_gradients(normalize(x, {scale, bias, 1e-5, centred}), {x, scale, bias}));
  }
  return all;
}

const CudaPath kNormPath("norm", &norm_trial);

}  // namespace

at::Tensor normalize(const at::Tensor& x, const Norm& norm) {
  if (takes_fast_path(x) || (x.size(-1) <= kernels::NormTiles::kMostColumns && kNormPath.takes(x))) {
    return fast_norm(x, norm);
  }
  if (norm.centred) {
    return at::layer_norm(at_least_float32(x), {x.size(-1)}, norm.scale, norm.bias, norm.eps).to(x.scalar_type());
  }
  const at::Tensor y = at::rms_norm(at_least_float32(x), {x.size(-1)}, norm.scale, norm.eps);
  return (norm.bias.defined() ? y + norm.bias : y).to(x.scalar_type());
}

at::Tensor layer_norm(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& bias, double eps) {
  return normalize(x, {scale, bias, eps, true});
}

at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& bias, double eps) {
  return normalize(x, {scale, bias, eps, false});
}

}  // namespace rtrain::ops
