#include "ops/batch_norm.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/var_mean.h>
#include <ATen/ops/zeros_like.h>

#include "kernels/cpu/batch_norm.h"
#include "ops/activation.h"
#include "ops/column_sums.h"
#include "ops/differentiable.h"
#include "ops/paths.h"
#include "ops/run_task.h"

namespace rtrain::ops {
namespace {

Tensors batch_norm_trial(const at::TensorOptions& options) {
  const at::TensorOptions floats = options.dtype(at::kFloat);
  const at::Tensor x = trial_input({70, 40}, options, 1).requires_grad_();
  const at::Tensor gamma = trial_input({40}, floats, 2).requires_grad_();
  const at::Tensor beta = trial_input({40}, floats, 3).requires_grad_();
  Tensors results;
  for (const at::Tensor& real_rows : {at::Tensor(), (trial_input({70, 1}, floats, 4) < 0.5).to(at::kFloat)}) {
    const Moments moments = batch_moments(x, real_rows);
    const Tensors more =
        with_gradients(batch_norm(x, {moments, true, gamma, beta, 1e-3, true, real_rows}), {x, gamma, beta});
    results.insert(results.end(), more.begin(), more.end());
    results.insert(results.end(), {moments.mean, moments.variance});
  }
  return results;
}

const CudaPath kBatchNormPath("batch_norm", &batch_norm_trial);

bool takes_batch_norm_kernels(const at::Tensor& x, const at::Tensor& real_rows) {
  return kBatchNormPath.takes(x) || (takes_fast_path(x) && !real_rows.defined());
}

int64_t row_parts(const at::Tensor& x) { return kernels::Tiles(x.size(0), x.size(1)).parts; }

at::Tensor fast_batch_norm(const at::Tensor& x, const at::Tensor& gamma, const at::Tensor& beta,
                           const BatchNorm& norm) {
  const auto column_norm = [eps = static_cast<float>(norm.eps), swish = norm.then_swish](const Tensors& saved) {
    const auto& [x, real_rows, gamma, beta, mean, variance] = unpack<6>(saved);
    return kernels::ColumnNorm{floats_of(mean), floats_of(variance), floats_of(gamma), floats_of(beta), eps, swish};
  };
  const auto backward = [column_norm, from_batch = norm.from_batch](const at::Tensor& gradient,
                                                                    const Tensors& saved) -> Tensors {
    const auto& [x, real_rows, gamma, beta, mean, variance] = unpack<6>(saved);
    const at::Tensor x_gradient = at::empty_like(x);
    const ColumnSums sums(x, row_parts(x), x.size(1), kernels::BatchNormBackward::sets(real_rows.defined()));
    run_task(kernels::BatchNormBackward{column_norm(saved), from_batch, floats_of(real_rows), matrix_of(x),
                                        matrix_of(gradient), matrix_of(x_gradient), sums.task()},
             x.device());
    return {x_gradient, sums.gradient_of(gamma, 0), sums.gradient_of(beta, 1)};
  };
  return differentiable({x, gamma, beta}, [&]() -> ForwardResult {
    const Tensors saved{x, norm.real_rows, gamma, beta, norm.moments.mean, norm.moments.variance};
    const at::Tensor y = at::empty_like(x);
    run_task(kernels::BatchNormForward{column_norm(saved), matrix_of(x), matrix_of(y)}, x.device());
    return {y, saved, backward};
  });
}

// With a gradient, if x has one.
Moments moments_of_real_rows(const at::Tensor& x, const at::Tensor& real_rows) {
  const at::Tensor shares = real_rows / real_rows.sum();
  const at::Tensor mean = (x * shares).sum(0);
  return {mean, ((x - mean).square() * shares).sum(0)};
}

// Without the swish.
at::Tensor plain_batch_norm(const at::Tensor& x, const at::Tensor& gamma, const at::Tensor& beta,
                            const BatchNorm& norm) {
  if (norm.from_batch && norm.real_rows.defined()) {
    const auto [mean, variance] = moments_of_real_rows(x, norm.real_rows);
    return beta.addcmul(x - mean, (variance + norm.eps).rsqrt() * gamma).to(x.scalar_type());
  }
  const Moments fixed = norm.from_batch ? Moments{} : norm.moments;
  return std::get<0>(
      at::native_batch_norm(x, gamma, beta, fixed.mean, fixed.variance, norm.from_batch, /*momentum=*/0, norm.eps));
}

}  // namespace

Moments batch_moments(const at::Tensor& x, const at::Tensor& real_rows) {
  const at::Tensor rows = x.detach().contiguous();
  if (takes_batch_norm_kernels(rows, real_rows)) {
    const int64_t columns = rows.size(1);
    Moments moments{rows.new_empty({columns}, at::kFloat), rows.new_empty({columns}, at::kFloat)};
    const at::Tensor work = rows.is_cpu()
                                ? at::Tensor()
                                : rows.new_empty({row_parts(rows), kernels::BatchMoments::kSets, columns}, at::kFloat);
    run_task(kernels::BatchMoments{matrix_of(rows), floats_of(real_rows), floats_of(moments.mean),
                                   floats_of(moments.variance), floats_of(work)},
             rows.device());
    return moments;
  }
  if (real_rows.defined()) {
    return moments_of_real_rows(rows, real_rows);
  }
  const auto [variance, mean] = at::var_mean(at_least_float32(rows), at::IntArrayRef{0}, /*unbiased=*/false);
  return {mean, variance};
}

at::Tensor batch_norm(const at::Tensor& x, const BatchNorm& norm) {
  if (x.numel() == 0) {
    return x;
  }
  const at::Tensor gamma = norm.gamma.defined() ? norm.gamma : at::ones_like(norm.moments.mean);
  const at::Tensor beta = norm.beta.defined() ? norm.beta : at::zeros_like(norm.moments.mean);
  if (takes_batch_norm_kernels(x, norm.real_rows)) {
    return fast_batch_norm(x.contiguous(), gamma, beta, norm);
  }
  const at::Tensor y = plain_batch_norm(x, gamma, beta, norm);
  return norm.then_swish ? activate(y, Activation::swish) : y;
}

}  // namespace rtrain::ops
