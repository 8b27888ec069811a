#pragma once

#include <cstdint>

#include "kernels/cpu/simd.h"
#include "kernels/mask.h"

namespace rtrain::kernels {

// The factors of one row of a mask.
class RowMask {
 public:
  RowMask(const Mask& mask, int64_t row) : threshold_(mask.threshold), scale_(mask.scale), draws_(mask, row) {}

  // The factors of the eight columns from `column` on.
  RTRAIN_INLINE Vec at(int64_t column) const {
    if (threshold_ == 0) {
      return splat(scale_);
    }
    const BitsVec draws = draws_.at(bits_as<BitsVec>(kLaneIndex) + static_cast<uint32_t>(column));
    return bits_as<IntVec>(draws) < threshold_ ? Vec{} : splat(scale_);
  }

 private:
  int32_t threshold_;
  float scale_;
  RowDraws draws_;
};

}  // namespace rtrain::kernels
