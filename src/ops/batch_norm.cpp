#include "ops/batch_norm.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/var_mean.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/custom_function.h>

#include "kernels/batch_norm.h"
#include "ops/activation.h"
#include "ops/kept_value.h"
#include "ops/paths.h"

namespace rtrain::ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

kernels::BatchNormTask task_of(const BatchNorm& norm, const at::Tensor& gamma, const at::Tensor& beta) {
  return {norm.moments.mean.const_data_ptr<float>(),
          norm.moments.variance.const_data_ptr<float>(),
          gamma.const_data_ptr<float>(),
          beta.const_data_ptr<float>(),
          static_cast<float>(norm.eps),
          norm.then_swish};
}

struct FastBatchNorm : torch::autograd::Function<FastBatchNorm> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& gamma,
                            const at::Tensor& beta, const BatchNorm& norm) {
    at::Tensor y = at::empty_like(x);
    kernels::batch_norm_forward(task_of(norm, gamma, beta), matrix_of(x), matrix_of(y));
    context->save_for_backward({x, gamma, beta});
    context->saved_data["norm"] = keep_value(norm);
    return y;
  }

  static variable_list backward(AutogradContext* context, variable_list given) {
    const auto& norm = kept_value<BatchNorm>(context->saved_data["norm"]);
    const variable_list saved = context->get_saved_variables();
    const at::Tensor& x = saved[0];
    const at::Tensor y_gradient = given[0].contiguous();
    const at::Tensor x_gradient = at::empty_like(x);
    const std::vector<float> sums = kernels::batch_norm_backward(
        task_of(norm, saved[1], saved[2]), norm.from_batch, matrix_of(x), matrix_of(y_gradient), matrix_of(x_gradient));
    const c10::ArrayRef<float> rows(sums);
    return {x_gradient,
            gradient_like(saved[1], rows.slice(0, x.size(1))),
            gradient_like(saved[2], rows.slice(x.size(1))),
            {}};
  }
};

}  // namespace

Moments batch_moments(const at::Tensor& x) {
  if (!takes_fast_path(x)) {
    const auto [variance, mean] = at::var_mean(widened(x.detach()), at::IntArrayRef{0}, /*unbiased=*/false);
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
    return FastBatchNorm::apply(x.contiguous(), gamma, beta, norm);
  }
  const Moments fixed = norm.from_batch ? Moments{} : norm.moments;
  const at::Tensor y = std::get<0>(
      at::native_batch_norm(x, gamma, beta, fixed.mean, fixed.variance, norm.from_batch, /*momentum=*/0, norm.eps));
  return norm.then_swish ? activate(y, Activation::kSwish) : y;
}

}  // namespace rtrain::ops
