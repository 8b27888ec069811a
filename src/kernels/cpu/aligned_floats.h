#pragma once

#include <cstdint>

#include "kernels/cpu/scratch.h"

namespace rtrain::kernels {

// Scratch of a fixed size, which starts as zeros.
class AlignedFloats {
 public:
  explicit AlignedFloats(int64_t size) : data_(scratch_.reserve(size)) {}
  AlignedFloats(AlignedFloats&&) = default;

  float* data() const { return data_; }

 private:
  Scratch scratch_;
  float* data_;
};

}  // namespace rtrain::kernels
