#pragma once

#include <ATen/core/Tensor.h>

namespace rtrain::ops {

// The base that Vaswani et al. (2017) chose, and that rotary positions took over.
constexpr double kSinusoidBase = 10000;

// Frequency i, from 0 to below `count`, is base^(-i / divisor).
struct Frequencies {
  int64_t count = 0;
  int64_t divisor = 1;
  double base = kSinusoidBase;

  bool operator==(const Frequencies&) const = default;
};

// [at least `positions`, 2 * count]: the sines of position * frequency, and then the cosines. A table is made once and
// never freed or changed, so a kernel or a recorded CUDA graph may keep its address.
const at::Tensor& sinusoids(const Frequencies& frequencies, int64_t positions, at::Device device,
                            at::ScalarType type = at::kFloat);

// The same for the positions from 1 - longest to longest - 1: a view of such a table.
at::Tensor signed_sinusoids(const Frequencies& frequencies, int64_t longest, at::Device device, at::ScalarType type);

}  // namespace rtrain::ops
