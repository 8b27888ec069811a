#pragma once

#include <cstdint>

#include "kernels/packed_weights.h"

namespace rtrain::kernels {

// result = x * weights + bias + residual, in contiguous float32 rows. The bias and the residual may be null.
struct PackedProduct {
  int64_t rows;
  const float* x;
  PackedWeights weights;
  const float* bias;
  const float* residual;
  float* result;
};

// A row's result depends neither on the other rows nor on the number of threads. For int8 weights, x is rounded to 256
// levels between the least and the greatest value of each group of features.
void multiply(const PackedProduct& product);

}  // namespace rtrain::kernels
