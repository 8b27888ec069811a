#pragma once

#include <ATen/core/Tensor.h>

#include "ops/linear.h"

// All give the float32 sum over rows. The target (int32 or int64 [rows]) has probability 1 - smoothing, and the other
// labels share the rest. On the CPU, a target out of range is an Error.
namespace rtrain::ops {

at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& targets, double smoothing);

// cross_entropy(linear(x, output), ...), a few rows at a time, so that the full logits never exist.
at::Tensor linear_cross_entropy(const at::Tensor& x, const Projection& output, const at::Tensor& targets,
                                double smoothing);

// For two passes over the same frames (R-Drop; Liang et al., 2021). The result is the mean of their cross entropies.
// Its gradient also holds that of `consistency` times the mean of the two Kullback-Leibler divergences between them.
at::Tensor consistent_cross_entropy(const at::Tensor& first, const at::Tensor& second, const at::Tensor& targets,
                                    double smoothing, double consistency);
// The same from two hidden states.
at::Tensor consistent_linear_cross_entropy(const at::Tensor& first, const at::Tensor& second, const Projection& output,
                                           const at::Tensor& targets, double smoothing, double consistency);

}  // namespace rtrain::ops
