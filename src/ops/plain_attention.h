#pragma once

#include <ATen/core/Tensor.h>

#include "ops/attention.h"

// Attention from ATen's own operations, for any device. Heads are separate here: values are [rows, H, d].
namespace rtrain::ops {

// Turns adjacent pairs of features by angles that grow with `positions` (int64 [rows], or [1] for all rows).
at::Tensor plain_rotate(const at::Tensor& x, const at::Tensor& positions);

// Gives [query rows, H * d]. Rotation is left to the caller.
at::Tensor plain_attention(const Sequences& q, const Sequences& k, const at::Tensor& v, const Attention& attention);

}  // namespace rtrain::ops
