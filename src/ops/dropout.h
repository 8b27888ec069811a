#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/mask.h"

namespace rtrain::ops {

// Outside training pass a rate of 0. The mask depends on the key alone, on every device and path.
struct Dropout {
  double rate = 0;
  // One mask over the features for all rows, rather than a draw for each element.
  bool shared_by_rows = false;
  uint64_t key = 0;
  // See kernels::Mask. It must live until the backward pass has run.
  const uint64_t* key_offset = nullptr;
};

at::Tensor dropout(const at::Tensor& x, Dropout dropout);

struct NextNorm;

// How a block's result y joins the stream that it branched from: stream + scale * dropout(y). Without a stream it is
// just scale * dropout(y).
struct Residual {
  at::Tensor stream = {};
  Dropout dropout = {};
  double scale = 1;
  // The norm that the result goes into next, or null. A kernel that can apply it in the same pass does so.
  NextNorm* next_norm = nullptr;
};

at::Tensor add_residual(const at::Tensor& y, const Residual& residual);

// For the fast paths: the mask for the kernels, which also multiplies by `scale`.
kernels::Mask draw_mask(Dropout dropout, double scale = 1);

// For the plain paths: whether the mask keeps the elements in these rows and columns, by ATen calls on their device.
// Both are int64, and are broadcast against each other.
at::Tensor kept_by(const kernels::Mask& mask, const at::Tensor& rows, const at::Tensor& columns);

}  // namespace rtrain::ops
