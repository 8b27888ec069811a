#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "kernels/cpu/simd.h"

namespace rtrain::kernels {

// Rotary positions (Su et al., 2021) for heads of an even `size`, whose floats are padded to whole vectors.
class Rotation {
 public:
  // For `count` positions from `first` on.
  Rotation(int64_t first, int64_t count, int64_t size)
      : stride_(round_up(size, kLanes)), cosines_(count * stride_), sines_(count * stride_) {
    for (int64_t i = 0; i < size && count > 0; i += 2) {
      const double rate = std::pow(10000.0, -static_cast<double>(i) / static_cast<double>(size));
      for (int64_t position = 0; position < count; ++position) {
        const double angle = static_cast<double>(first + position) * rate;
        const int64_t place = position * stride_ + i;
        cosines_[place] = cosines_[place + 1] = static_cast<float>(std::cos(angle));
        sines_[place + 1] = static_cast<float>(std::sin(angle));
        sines_[place] = -sines_[place + 1];
      }
    }
  }

  // Turns the vector at `column` of a head. A direction of -1 turns it back.
  RTRAIN_INLINE Vec turn(Vec x, int64_t position, int64_t column, float direction = 1) const {
    const int64_t place = position * stride_ + column;
    const Vec partners = __builtin_shufflevector(x, x, 1, 0, 3, 2, 5, 4, 7, 6);
    return x * load(&cosines_[place]) + partners * load(&sines_[place]) * direction;
  }

 private:
  int64_t stride_;
  std::vector<float> cosines_;
  std::vector<float> sines_;
};

}  // namespace rtrain::kernels
