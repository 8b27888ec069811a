#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/mask.h"

namespace rtrain::ops {

// Outside training pass a rate of 0. On the CPU the mask depends on the key alone; a GPU draws from its generator.
struct Dropout {
  double rate = 0;
  // One mask over the features for all rows, rather than a draw for each element.
  bool shared_by_rows = false;
  uint64_t key = 0;
};

at::Tensor dropout(const at::Tensor& x, Dropout dropout);

// How a block's result y joins the stream that it branched from: stream + scale * dropout(y). Without a stream it is
// just scale * dropout(y).
struct Residual {
  at::Tensor stream = {};
  Dropout dropout = {};
  double scale = 1;
};

at::Tensor add_residual(const at::Tensor& y, const Residual& residual);

// For the fast paths: the mask for the kernels, which also multiplies by `scale`.
kernels::Mask draw_mask(Dropout dropout, double scale = 1);

}  // namespace rtrain::ops
