#pragma once

#include <ATen/core/Tensor.h>

namespace rtrain::ops {

// The labels as contiguous int64 [count]. On the CPU, one that is not below `classes` is an Error.
at::Tensor checked_labels(const at::Tensor& labels, int64_t classes);

}  // namespace rtrain::ops
