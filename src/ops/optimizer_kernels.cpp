#include "ops/optimizer_kernels.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

namespace rtrain::ops {
namespace {

void plain_adam_update(const AdamTensors& tensors, const AdamSettings& settings, const at::Tensor& gradient_divisor,
                       const at::Tensor& skip) {
  at::_foreach_add_(tensors.steps, std::vector(tensors.steps.size(), 1 - skip.reshape({})));
  const auto update = [&](const auto&... arguments) {
    settings.decoupled ? at::_fused_adamw_(arguments...) : at::_fused_adam_(arguments...);
  };
  update(tensors.parameters, tensors.gradients, tensors.first_moments, tensors.second_moments, at::TensorList(),
         tensors.steps, settings.rate, settings.beta1, settings.beta2, settings.weight_decay, settings.eps,
         /*amsgrad=*/false, /*maximize=*/false, gradient_divisor, skip);
}

}  // namespace

at::Tensor global_norm(const std::vector<at::Tensor>& gradients) {
  if (gradients.empty()) {
    return at::zeros({}, at::kFloat);
  }
  return at::stack(at::_foreach_norm(gradients)).norm().to(at::kFloat);
}

void adam_update(const AdamTensors& tensors, const AdamSettings& settings, const at::Tensor& gradient_divisor,
                 const at::Tensor& skip) {
  if (tensors.parameters.empty()) {
    return;
  }
  const at::NoGradGuard no_grad;
  plain_adam_update(tensors, settings, gradient_divisor, skip);
}

}  // namespace rtrain::ops
