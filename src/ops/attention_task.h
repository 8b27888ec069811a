#pragma once

#include "kernels/attention.h"
#include "ops/attention.h"

// From tensors to what the attention kernels take, for attention with and without a cache.
namespace rtrain::ops {

// Throws unless `x` has these rows and heads, in this type.
void check_heads(const Heads& x, int64_t rows, int64_t heads, int64_t head_dim, at::ScalarType type);
// Throws unless the settings agree with each other and cover the distances among `longest` keys.
void check_settings(const Attention& settings, int64_t longest);

// The projections are contiguous; one that is undefined gives null.
kernels::HeadRows head_rows(const Heads& x, int64_t head_dim);
kernels::AttentionRows attention_rows(const Qkv& qkv, const at::Tensor& result, int64_t head_dim);

// It points into the layouts and the tensors of `settings`, whose rows are contiguous.
kernels::AttentionTask attention_task(const Attention& settings, const Layout& queries, const Layout& keys);
// The same with offsets that are on the device of `keys` already.
kernels::AttentionTask attention_task(const Attention& settings, const Layout& keys, const int64_t* query_offsets,
                                      const int64_t* key_offsets);

}  // namespace rtrain::ops
