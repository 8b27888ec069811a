#pragma once

#include <cstdint>

#include "kernels/host_device.h"

namespace rtrain::kernels {

// A dropout mask as a pure function of key, row and column: nothing is stored, and any thread of any device can draw
// any part.
struct Mask {
  static constexpr int kBits = 24;
  // Row r of key k is row 0 of key k + r * kRowStep.
  static constexpr uint64_t kRowStep = 0x9e3779b97f4a7c15U;

  uint64_t key = 0;
  // If not null, it points to a number on the kernel's device that is added to the key. A CUDA graph repeats its
  // kernels' arguments, and gets new masks through this.
  const uint64_t* key_offset = nullptr;
  // An element is dropped if its draw of kBits bits is below this.
  int32_t threshold = 0;
  // The factor of the others.
  float scale = 1;
  bool shared_by_rows = false;

  RTRAIN_HOST_DEVICE bool is_identity() const { return threshold == 0 && scale == 1; }
};

// The draws of one row of a mask.
class RowDraws {
 public:
  RTRAIN_HOST_DEVICE RowDraws(const Mask& mask, int64_t row) {
    // SplitMix64 gives each row a key of its own.
    uint64_t bits = mask.key + (mask.key_offset != nullptr ? *mask.key_offset : 0) +
                    (mask.shared_by_rows ? 0 : row) * Mask::kRowStep;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
    bits ^= bits >> 31;
    low_key_ = static_cast<uint32_t>(bits);
    high_key_ = static_cast<uint32_t>(bits >> 32);
  }

  // `Columns` is uint32_t, or a vector of them.
  template <typename Columns>
  [[gnu::always_inline]] RTRAIN_HOST_DEVICE Columns at(Columns columns) const {
    Columns bits = (columns + low_key_) * 0x9e3779b1U;
    bits = (bits ^ (bits >> 16) ^ high_key_) * 0x85ebca6bU;
    bits = (bits ^ (bits >> 13)) * 0xc2b2ae35U;
    return bits >> (32 - Mask::kBits);
  }

 private:
  uint32_t low_key_;
  uint32_t high_key_;
};

}  // namespace rtrain::kernels
