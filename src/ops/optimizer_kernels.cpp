#include "ops/optimizer_kernels.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "kernels/cpu/adam.h"
#include "ops/paths.h"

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

bool suit_kernels(const std::vector<at::Tensor>& tensors) {
  return std::ranges::all_of(tensors, [](const at::Tensor& x) {
    return takes_fast_path(x) && x.scalar_type() == at::kFloat && x.is_contiguous();
  });
}

void fast_adam_update(const AdamTensors& tensors, const AdamSettings& settings, double gradient_divisor) {
  std::vector<kernels::AdamParameter> parameters;
  for (size_t i = 0; i < tensors.parameters.size(); ++i) {
    const int64_t size = tensors.parameters[i].numel();
    const auto elements = [&](const std::vector<at::Tensor>& list) {
      TORCH_CHECK(list.at(i).numel() == size, "a parameter, its gradient and its moments must be of one size");
      return list[i].data_ptr<float>();
    };
    parameters.push_back({size, elements(tensors.parameters), elements(tensors.gradients),
                          elements(tensors.first_moments), elements(tensors.second_moments),
                          ++*tensors.steps.at(i).data_ptr<float>()});
  }
  kernels::adam_update(parameters, {.rate = settings.rate,
                                    .beta1 = settings.beta1,
                                    .beta2 = settings.beta2,
                                    .eps = settings.eps,
                                    .gradient_factor = 1 / gradient_divisor,
                                    .penalty = settings.decoupled ? 0 : settings.weight_decay,
                                    .shrinkage = settings.decoupled ? 1 - settings.rate * settings.weight_decay : 1});
}

}  // namespace

at::Tensor global_norm(const std::vector<at::Tensor>& gradients) {
  if (suit_kernels(gradients)) {
    std::vector<std::span<const float>> arrays;
    arrays.reserve(gradients.size());
    for (const at::Tensor& gradient : gradients) {
      arrays.emplace_back(gradient.const_data_ptr<float>(), gradient.numel());
    }
    return at::scalar_tensor(std::sqrt(kernels::sum_of_squares(arrays)), at::kFloat);
  }
  return at::stack(at::_foreach_norm(gradients)).norm().to(at::kFloat);
}

void adam_update(const AdamTensors& tensors, const AdamSettings& settings, const at::Tensor& gradient_divisor,
                 const at::Tensor& skip) {
  if (tensors.parameters.empty()) {
    return;
  }
  const at::NoGradGuard no_grad;
  if (!suit_kernels(tensors.parameters) || !suit_kernels(tensors.gradients) || !suit_kernels(tensors.first_moments) ||
      !suit_kernels(tensors.second_moments)) {
    plain_adam_update(tensors, settings, gradient_divisor, skip);
  } else if (*skip.const_data_ptr<float>() != 1) {
    fast_adam_update(tensors, settings, *gradient_divisor.const_data_ptr<float>());
  }
}

}  // namespace rtrain::ops
