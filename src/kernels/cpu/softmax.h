#pragma once

#include <cstdint>
#include <limits>

#include "kernels/cpu/simd.h"

namespace rtrain::kernels {

// Turns the first `size` scores into probabilities, and the rest up to `padded_size`, a multiple of kLanes, into zeros.
RTRAIN_INLINE void softmax(float* scores, int64_t size, int64_t padded_size) {
  constexpr float kLowest = -std::numeric_limits<float>::infinity();
  Vec largest = splat(kLowest);
  for_each_vector(size, [&](int64_t i, auto n) { largest = max(largest, first_lanes(load(scores + i), n, kLowest)); });
  const float shift = max_of(largest);
  Vec sum{};
  for_each_vector(size, [&](int64_t i, auto n) {
    const Vec power = first_lanes(exp(load(scores + i) - shift), n);
    store(scores + i, power);
    sum += power;
  });
  const float share = 1 / sum_of(sum);
  for (int64_t i = 0; i < padded_size; i += kLanes) {
    store(scores + i, i < size ? load(scores + i) * share : Vec{});
  }
}

}  // namespace rtrain::kernels
