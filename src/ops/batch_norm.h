#pragma once

#include <ATen/core/Tensor.h>

// For x [rows, features] of any floating type; the statistics and parameters are float32 [features].
namespace rtrain::ops {

struct Moments {
  at::Tensor mean;
  at::Tensor variance;
};

// The mean and the biased variance over the rows, of which there must be some. They carry no gradient. If `real_rows`,
// float32 [rows, 1], is defined, only those rows count where it is 1 and not 0.
Moments batch_moments(const at::Tensor& x, const at::Tensor& real_rows = {});

struct BatchNorm {
  Moments moments;
  // The moments are batch_moments(x, real_rows), and the gradient is to flow through them too.
  bool from_batch = false;
  // Both defined, or neither.
  at::Tensor gamma = {};
  at::Tensor beta = {};
  double eps = 1e-3;
  bool then_swish = false;
  at::Tensor real_rows = {};
};

at::Tensor batch_norm(const at::Tensor& x, const BatchNorm& norm);

}  // namespace rtrain::ops
