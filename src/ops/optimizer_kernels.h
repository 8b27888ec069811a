#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace rtrain::ops {

// The Euclidean norm of all the gradients together, as a float32 scalar on their device.
at::Tensor global_norm(const std::vector<at::Tensor>& gradients);

// Lists of equal length, all on one device. The steps are float32 scalars that count each parameter's updates.
struct AdamTensors {
  std::vector<at::Tensor> parameters, gradients, first_moments, second_moments, steps;
};

struct AdamSettings {
  double rate, beta1, beta2, eps, weight_decay;
  // AdamW: the decay shrinks the parameter instead of joining the gradient.
  bool decoupled;
};

// One update with gradients / gradient_divisor, which also raises the steps by one. Nothing but the gradients, whose
// values are unspecified afterwards, changes if `skip` is 1. Both are float32 scalars on the device.
void adam_update(const AdamTensors& tensors, const AdamSettings& settings, const at::Tensor& gradient_divisor,
                 const at::Tensor& skip);

}  // namespace rtrain::ops
