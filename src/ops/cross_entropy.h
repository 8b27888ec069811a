#pragma once

#include <ATen/core/Tensor.h>

#include "ops/linear.h"

// Both give the float32 sum over rows. The target (int32 or int64 [rows]) has probability 1 - smoothing, and the other
// labels share the rest. On the CPU, a target out of range is an Error.
namespace rtrain::ops {

at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& targets, double smoothing);

// cross_entropy(linear(x, output), ...), a few rows at a time, so that the full logits never exist.
at::Tensor linear_cross_entropy(const at::Tensor& x, const Projection& output, const at::Tensor& targets,
                                double smoothing);

}  // namespace rtrain::ops
