#pragma once

#include <cstdint>

namespace rtrain::kernels {

// How a matrix that is not being trained is held.
enum class WeightsType { float32, bfloat16, int8 };

// A matrix [depth, columns] in the order in which a product reads it, so that no product has to rearrange it.
//
// It is cut into strips of 16 columns, and a strip is a run of cache lines. A line has four bytes for each column: one
// float32, or two bfloat16 or four int8 of consecutive rows. Zeros fill up the last line and the last strip.
struct PackedWeights {
  static constexpr int64_t kStripColumns = 16;
  static constexpr int64_t kLineBytes = 64;
  // For int8: so many features of an input row share a scale, so that an outlier spoils only its neighbours.
  static constexpr int64_t kGroupDepth = 256;

  WeightsType type;
  int64_t depth;
  int64_t columns;
  char* lines = nullptr;
  // For int8. A weight is its integer times scales[column]. `sums` is [strips, groups, 16]: the sums of the weights.
  float* scales = nullptr;
  float* sums = nullptr;

  int64_t rows_per_line() const { return type == WeightsType::float32 ? 1 : type == WeightsType::bfloat16 ? 2 : 4; }
  int64_t lines_per_strip() const { return (depth + rows_per_line() - 1) / rows_per_line(); }
  int64_t strip_bytes() const { return lines_per_strip() * kLineBytes; }
  int64_t strips() const { return (columns + kStripColumns - 1) / kStripColumns; }
  int64_t groups() const { return (depth + kGroupDepth - 1) / kGroupDepth; }
};

}  // namespace rtrain::kernels
