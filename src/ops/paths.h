#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/matrix.h"

// Each operation has a plain path of ATen calls for any device and type. It may have a fast one for the CPU, and a
// CudaPath.
namespace rtrain::ops {

// While one lives, this thread takes the plain paths. RTRAIN_PLAIN=1 in the environment does that for a whole run.
class PlainPaths {
 public:
  PlainPaths();
  ~PlainPaths();
  PlainPaths(const PlainPaths&) = delete;
  PlainPaths& operator=(const PlainPaths&) = delete;
};

bool plain_paths_wanted();

// Whether the CPU's kernels take `x`: float32 or bfloat16 on the CPU, not empty, and the plain paths are not asked for.
bool takes_fast_path(const at::Tensor& x);

// Whether a backward pass may ask for the gradient of any of these, which may be undefined.
bool needs_gradient(at::TensorList inputs);

// For the kernels: a tensor with any strides.
kernels::Floats first_element(const at::Tensor& x);
// A contiguous tensor, and a 2-D one whose rows are contiguous. An undefined tensor gives null.
kernels::Floats values_of(const at::Tensor& x);
kernels::Matrix matrix_of(const at::Tensor& x);
// A contiguous float32 tensor, or null.
float* floats_of(const at::Tensor& x);

// x as contiguous [rows, last size].
at::Tensor as_rows(const at::Tensor& x);
// Undoes as_rows: `rows` with the leading sizes of x.
at::Tensor with_rows_of(const at::Tensor& x, const at::Tensor& rows);

// A bfloat16 or float16 tensor as float32; any other as it is.
at::Tensor at_least_float32(const at::Tensor& x);

}  // namespace rtrain::ops
