#pragma once

#include <vector>

#include "kernels/matrix.h"

// Batch normalisation of the columns of a matrix, optionally followed by swish.
namespace rtrain::kernels {

// The mean and the biased variance of each column.
void column_moments(const Matrix& x, float* mean, float* variance);

struct BatchNormTask {
  const float* mean;
  const float* variance;
  const float* gamma;
  const float* beta;
  float eps;
  bool swish;
};

void batch_norm_forward(const BatchNormTask& task, const Matrix& x, const Matrix& y);

// Gives the gradients of gamma and beta, as [2, columns]. With `own_moments` the gradient also flows through the mean
// and the variance, which must be those of x.
std::vector<float> batch_norm_backward(const BatchNormTask& task, bool own_moments, const Matrix& x,
                                       const Matrix& y_gradient, const Matrix& x_gradient);

}  // namespace rtrain::kernels
