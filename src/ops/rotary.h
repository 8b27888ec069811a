#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/rotation.h"
#include "ops/sinusoids.h"

namespace rtrain::ops {

// Rotary positions (Su et al., 2021). Pair i of a head's features is turned by position * base^(-i / pairs).
struct Rotary {
  // The features after the first 2 * pairs stay as they are.
  int64_t pairs = 0;
  // Pair i is the features 2i and 2i + 1. Otherwise it is i and pairs + i, as in Llama's published weights.
  bool interleaved = true;
  double base = kSinusoidBase;
  FrequencyScaling scaling{};
  // If it is set, a longer sequence is an Error.
  std::optional<int64_t> max_length{};

  // For the kernels, at positions below `length`.
  kernels::Rotation rotation(int64_t length, at::Device device) const;
};

// Turns the heads of x [rows, H, d]. `positions` is int64 [rows], each below `length`.
at::Tensor rotate(const at::Tensor& x, const at::Tensor& positions, int64_t length, const Rotary& rotary);

}  // namespace rtrain::ops
