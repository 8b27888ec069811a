#pragma once

#include "config/options.h"
#include "nn/layers/inherited.h"
#include "ops/attention.h"

// The options that the attention sub-modules and the attention node share.
namespace rtrain {

// dim / num_heads, or an InputError.
int64_t even_head_dim(const Inherited& sizes);

// Reads num_kv_heads and scale.
ops::Attention read_heads(const Options& options, int64_t num_heads, int64_t head_dim);

// Reads `window`.
ops::AttentionWindow read_window(const Options& options, bool causal);

}  // namespace rtrain
