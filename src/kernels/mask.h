#pragma once

#include <cstdint>

namespace rtrain::kernels {

// A dropout mask as a pure function of key, row and column: nothing is stored, and any thread can draw any part.
struct Mask {
  static constexpr int kBits = 24;

  uint64_t key = 0;
  // An element is dropped if its draw of kBits bits is below this.
  int32_t threshold = 0;
  // The factor of the others.
  float scale = 1;
  bool shared_by_rows = false;

  bool is_identity() const { return threshold == 0 && scale == 1; }
};

}  // namespace rtrain::kernels
