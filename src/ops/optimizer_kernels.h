#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

// Passes over all parameters or gradients at once. None of them waits for the device.
namespace rtrain::ops {

// The Euclidean norm of all the gradients together, as a float32 scalar on their device.
at::Tensor global_norm(const std::vector<at::Tensor>& gradients);

// Limits the values in place to the range from -limit to limit, which is a float32 scalar on their device.
void clip_values(const std::vector<at::Tensor>& gradients, const at::Tensor& limit);

// Tensors that follow the parameters' values. Each list is empty, or has an entry for each parameter.
struct Followers {
  // Each moves this share of the way to its parameter.
  std::vector<at::Tensor> averages = {};
  double average_share = 0;
  // Copies in a 16-bit type, or undefined.
  std::vector<at::Tensor> casts = {};
};

// Call it after an update. The averages stay as they are if `skip`, a float32 scalar on the device, is 1.
void update_followers(const std::vector<at::Tensor>& parameters, const Followers& followers, const at::Tensor& skip);

// Lists of equal length, all on one device. The steps are float32 scalars that count each parameter's updates.
struct AdamTensors {
  std::vector<at::Tensor> parameters, gradients, first_moments, second_moments, steps;
  Followers followers = {};
};

struct AdamSettings {
  double rate, beta1, beta2, eps, weight_decay;
  // AdamW: the decay shrinks the parameter instead of joining the gradient.
  bool decoupled;
};

// One update with gradients / gradient_divisor, which also raises the steps by one and updates the followers. Nothing
// but the gradients, whose values are unspecified afterwards, changes if `skip` is 1. Both are float32 scalars on the
// device.
void adam_update(const AdamTensors& tensors, const AdamSettings& settings, const at::Tensor& gradient_divisor,
                 const at::Tensor& skip);

}  // namespace rtrain::ops
