#include "ops/batch_norm.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/var_mean.h>
#include <ATen/ops/zeros_like.h>

#include "kernels/cpu/batch_norm.h"
#include "ops/activation.h"
#include "ops/differentiable.h"
#include "ops/paths.h"

namespace rtrain::ops {
namespace {

at::Tensor fast_batch_norm(const at::Tensor& x, const at::Tensor& gamma, const at::Tensor& beta,
                           const BatchNorm& norm) {
  const auto task = [eps = static_cast<float>(norm.eps), swish = norm.then_swish](const Tensors& saved) {
    const auto& [x, gamma, beta, mean, variance] = unpack<5>(saved);
    return kernels::BatchNormTask{mean.const_data_ptr<float>(),
                                  variance.const_data_ptr<float>(),
                                  gamma.const_data_ptr<float>(),
                                  beta.const_data_ptr<float>(),
                                  eps,
                                  swish};
  };
  const auto backward = [task, from_batch = norm.from_batch](const at::Tensor& gradient,
                                                             const Tensors& saved) -> Tensors {
    const auto& [x, gamma, beta, mean, variance] = unpack<5>(saved);
    const at::Tensor x_gradient = at::empty_like(x);
    const std::vector<float> sums =
        kernels::batch_norm_backward(task(saved), from_batch, matrix_of(x), matrix_of(gradient), matrix_of(x_gradient));
    const c10::ArrayRef<float> rows(sums);
    return {x_gradient, gradient_like(gamma, rows.slice(0, x.size(1))), gradient_like(beta, rows.slice(x.size(1)))};
  };
  return differentiable({x, gamma, beta}, [&]() -> ForwardResult {
    const Tensors saved{x, gamma, beta, norm.moments.mean, norm.moments.variance};
    const at::Tensor y = at::empty_like(x);
    kernels::batch_norm_forward(task(saved), matrix_of(x), matrix_of(y));
    return {y, saved, backward};
  });
}

}  // namespace

Moments batch_moments(const at::Tensor& x) {
  if (!takes_fast_path(x)) {
    const auto [variance, mean] = at::var_mean(at_least_float32(x.detach()), at::IntArrayRef{0}, /*unbiased=*/false);
    return {mean, variance};
  }
  Moments moments{at::empty({x.size(1)}, at::kFloat), at::empty({x.size(1)}, at::kFloat)};
  const at::Tensor rows = x.detach().contiguous();
  kernels::column_moments(matrix_of(rows), moments.mean.mutable_data_ptr<float>(),
                          moments.variance.mutable_data_ptr<float>());
  return moments;
}

at::Tensor batch_norm(const at::Tensor& x, const BatchNorm& norm) {
  if (x.numel() == 0) {
    return x;
  }
  const at::Tensor gamma = norm.gamma.defined() ? norm.gamma : at::ones_like(norm.moments.mean);
  const at::Tensor beta = norm.beta.defined() ? norm.beta : at::zeros_like(norm.moments.mean);
  if (takes_fast_path(x)) {
    return fast_batch_norm(x.contiguous(), gamma, beta, norm);
  }
  const Moments fixed = norm.from_batch ? Moments{} : norm.moments;
  const at::Tensor y = std::get<0>(
      at::native_batch_norm(x, gamma, beta, fixed.mean, fixed.variance, norm.from_batch, /*momentum=*/0, norm.eps));
  return norm.then_swish ? activate(y, Activation::swish) : y;
}

at::Tensor batch_norm_by_real_rows(const at::Tensor& x, const at::Tensor& real_rows, BatchNorm& norm) {
  const at::Tensor shares = real_rows / real_rows.sum();
  const at::Tensor mean = (x * shares).sum(0);
  const at::Tensor centred = x - mean;
  const at::Tensor variance = (centred.square() * shares).sum(0);
  norm.moments = {mean.detach(), variance.detach()};
  const at::Tensor scale = (variance + norm.eps).rsqrt();
  const at::Tensor y =
      (norm.gamma.defined() ? norm.beta.addcmul(centred, scale * norm.gamma) : centred * scale).to(x.scalar_type());
  return norm.then_swish ? activate(y, Activation::swish) : y;
}

}  // namespace rtrain::ops
