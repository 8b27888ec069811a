#pragma once

#include <cstdint>

#include "kernels/matrix.h"

namespace rtrain::kernels {

// Rotary positions (Su et al., 2021): the first 2 * pairs features of a head are turned in pairs.
struct Rotation {
  // A row for each position, with the sine of each pair's angle and then the cosines. Null for no rotation.
  const float* table = nullptr;
  int64_t pairs = 0;
  // Pair i is the features 2i and 2i + 1. Otherwise it is i and pairs + i.
  bool interleaved = true;

  explicit operator bool() const { return table != nullptr; }
};

// Turns each head in the rows of x, and writes them to y.
struct RotationTask {
  Rotation rotation;
  int64_t head_dim = 0;
  // One for each row.
  const int64_t* positions = nullptr;
  // -1 turns the other way, which is the backward pass.
  float direction = 1;
  Matrix x;
  Matrix y;
};

}  // namespace rtrain::kernels
