#pragma once

#include <cstdint>
#include <string_view>

#include "kernels/matrix.h"
#include "kernels/tiles.h"

// Batch normalisation of the columns of a matrix, optionally followed by swish. Where `real_rows` is not null, it has
// a 1 for each row that counts in the moments and a 0 for each filler. It is always null on the CPU.
namespace rtrain::kernels {

// The mean and the biased variance of each column.
struct BatchMoments {
  static constexpr std::string_view kName = "batch_moments";
  // A part of the rows has a count, a mean and a sum of squared deviations for each column.
  static constexpr int kSets = 3;

  Matrix x;
  const float* real_rows;
  float* mean;
  float* variance;
  // [parts of Tiles for x, kSets, columns]. The CPU needs none.
  float* work;
};

// What is done to each column.
struct ColumnNorm {
  const float* mean;
  const float* variance;
  const float* gamma;
  const float* beta;
  float eps;
  bool swish;
};

struct BatchNormForward {
  static constexpr std::string_view kName = "batch_norm_forward";

  ColumnNorm norm;
  Matrix x;
  Matrix y;
};

struct BatchNormBackward {
  static constexpr std::string_view kName = "batch_norm_backward";

  ColumnNorm norm;
  // Whether the gradient also flows through the mean and the variance, which must then be those of x.
  bool own_moments;
  const float* real_rows;
  Matrix x;
  Matrix y_gradient;
  Matrix x_gradient;
  // In as many parts as Tiles has for x: the gradients of gamma and of beta and, with `real_rows`, their number.
  ColumnSums sums;

  RTRAIN_HOST_DEVICE static int sets(bool has_real_rows) { return has_real_rows ? 3 : 2; }
};

}  // namespace rtrain::kernels
