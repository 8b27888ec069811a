#pragma once

#include <cstdint>
#include <limits>

#include "kernels/cpu/vector_math.h"

namespace rtrain::kernels {

// Turns the first `size` scores into probabilities, and the rest up to `padded_size` into zeros. It reads and writes
// whole vectors.
template <typename Lanes, typename V = typename Lanes::Vector>
RTRAIN_INLINE void softmax(float* scores, int64_t size, int64_t padded_size, Lanes lanes) {
  constexpr float kLowest = -std::numeric_limits<float>::infinity();
  V largest = splat<V>(kLowest);
  for_each_vector(
      size, [&](int64_t i, auto n) { largest = max(largest, first_lanes(load(scores + i, lanes), n, kLowest)); },
      lanes);
  const float shift = max_of(largest);
  V sum{};
  for_each_vector(
      size,
      [&](int64_t i, auto n) {
        const V power = first_lanes(exp(load(scores + i, lanes) - shift), n);
        store(scores + i, power);
        sum += power;
      },
      lanes);
  const float share = 1 / sum_of(sum);
  for (int64_t i = 0; i < padded_size; i += lanes) {
    store(scores + i, i < size ? load(scores + i, lanes) * share : V{});
  }
}

}  // namespace rtrain::kernels
