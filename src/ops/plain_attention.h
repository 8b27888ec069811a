#pragma once

#include <ATen/core/Tensor.h>

#include "ops/attention.h"

// Attention from ATen's own operations, for any device.
namespace rtrain::ops {

// Each is [rows, heads, d].
struct SplitHeads {
  at::Tensor q, k, v;
};

// Views of the projections.
SplitHeads split_heads(const Qkv& qkv, int64_t head_dim);

// Gives [query rows, H * d]. Rotation is left to the caller. Where positions matter, a sequence's queries are at those
// of its last keys; `settings.relative` needs one layout for both.
at::Tensor plain_attention(const SplitHeads& heads, const Layout& queries, const Layout& keys,
                           const Attention& settings);

}  // namespace rtrain::ops
