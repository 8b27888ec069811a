#pragma once

#include <cstdint>

#include "kernels/cpu/simd.h"
#include "kernels/mask.h"

namespace rtrain::kernels {

// Draws one row of a mask.
class RowMask {
 public:
  RowMask(const Mask& mask, int64_t row) : threshold_(mask.threshold), scale_(mask.scale) {
    // SplitMix64 gives each row a key of its own.
    uint64_t bits = mask.key + (mask.shared_by_rows ? 0 : row) * 0x9e3779b97f4a7c15U;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
    bits ^= bits >> 31;
    low_key_ = static_cast<uint32_t>(bits);
    high_key_ = static_cast<uint32_t>(bits >> 32);
  }

  // The factors of the eight columns from `column` on.
  RTRAIN_INLINE Vec at(int64_t column) const {
    if (threshold_ == 0) {
      return splat(scale_);
    }
    BitsVec bits = (bits_as<BitsVec>(kLaneIndex) + (low_key_ + static_cast<uint32_t>(column))) * 0x9e3779b1U;
    bits = (bits ^ (bits >> 16) ^ high_key_) * 0x85ebca6bU;
    bits = (bits ^ (bits >> 13)) * 0xc2b2ae35U;
    return bits_as<IntVec>(bits >> (32 - Mask::kBits)) < threshold_ ? Vec{} : splat(scale_);
  }

 private:
  int32_t threshold_;
  float scale_;
  uint32_t low_key_;
  uint32_t high_key_;
};

}  // namespace rtrain::kernels
