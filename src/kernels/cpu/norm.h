#pragma once

#include <vector>

#include "kernels/matrix.h"

namespace rtrain::kernels {

// Layer norm, or RMS norm if it is not centred.
struct RowNorm {
  bool centred;
  float eps;
  Floats scale;
  // May be null.
  Floats bias = {};
};

// `statistics` takes two floats a row, for the backward pass.
void normalize(const RowNorm& norm, Matrix x, Matrix y, float* statistics);

// Writes x_gradient, and gives the gradient of the scale followed by that of the bias.
std::vector<float> normalize_backward(const RowNorm& norm, Matrix x, const float* statistics, Matrix y_gradient,
                                      Matrix x_gradient);

}  // namespace rtrain::kernels
