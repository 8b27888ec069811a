#pragma once

#include <ATen/core/Tensor.h>

#include "ops/dropout.h"
#include "ops/layout.h"

// Multi-head attention on packed sequences, with H heads of size d. Projections are taken as the linear layers give
// them, head by head: qkv is [rows, H * 3d], kv is [rows, H * 2d], q and the results are [rows, H * d].
namespace rtrain::ops {

// Adds (q_i + bias_v) . p_(j - i) to the score (q_i + bias_u) . k_j, as in Transformer-XL (Dai et al., 2019).
struct RelativePositions {
  // p_r in row r + M - 1 of [2M - 1, H * d], or of [2M - 1, d] if the heads share it. M is at least the longest length.
  at::Tensor table = {};
  // [H, d], of any floating type, or both undefined.
  at::Tensor bias_u = {};
  at::Tensor bias_v = {};
};

struct Attention {
  int64_t heads = 1;
  // Of the weights.
  Dropout dropout = {};
  // The rest is for self-attention.
  bool causal = false;
  bool rotary = false;
  RelativePositions relative = {};
};

at::Tensor self_attention(const Sequences& qkv, const Attention& attention);

// The queries of sequence i see the keys of sequence i; without any keys they give zeros. In a search, pass one query
// sequence for each source, with a row for each of its hypotheses (possibly none).
at::Tensor cross_attention(const Sequences& q, const Sequences& kv, const Attention& attention);

// One step of causal self-attention, without gradients, for hypotheses that are all at `position`. Writes their keys
// and values to cache[:, position] and attends to that and what precedes it. The cache is [rows, capacity, H * 2d].
at::Tensor self_attention_step(const at::Tensor& qkv, const at::Tensor& cache, int64_t position,
                               const Attention& attention);

// Lets CUDA use ATen's variable-length kernels in place of padding. Off at the start.
void use_variable_length_attention(bool enabled);

}  // namespace rtrain::ops
