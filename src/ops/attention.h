#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "kernels/attention.h"
#include "ops/dropout.h"
#include "ops/layout.h"
#include "ops/rotary.h"

// Multi-head attention on packed sequences. In shapes, H is the number of query heads and d the size of a head.
namespace rtrain::ops {

using kernels::AttentionWindow;

// The queries, keys or values within a projection [rows, heads * parts * d], where the parts alternate within each
// head. The parts of a fused projection are read in place, and their gradients are written into one tensor.
struct Heads {
  at::Tensor projection = {};
  int64_t part = 0;
  int64_t parts = 1;
};

struct Qkv {
  Heads q, k, v;

  static Qkv fused(const at::Tensor& qkv) { return {{qkv, 0, 3}, {qkv, 1, 3}, {qkv, 2, 3}}; }
  static Qkv with_fused_kv(const at::Tensor& q, const at::Tensor& kv) { return {{q}, {kv, 0, 2}, {kv, 1, 2}}; }
  static Qkv separate(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) { return {{q}, {k}, {v}}; }
};

// Makes the score of query i and key j (q_i + bias_u) . k_j + (q_i + bias_v) . p_(j - i), as in Transformer-XL (Dai et
// al., 2019).
struct RelativePositions {
  // p_r in row r + M - 1 of [2M - 1, H * d], or of [2M - 1, d] if the heads share it. M is at least the longest length.
  at::Tensor table = {};
  // [H, d], of any floating type, or both undefined.
  at::Tensor bias_u = {};
  at::Tensor bias_v = {};
};

struct Attention {
  int64_t heads = 1;
  // The heads of keys and values. Each serves heads / kv_heads adjacent heads of the queries.
  int64_t kv_heads = 1;
  int64_t head_dim = 1;
  // Multiplies the scores. Unset, it is 1 / sqrt(head_dim).
  std::optional<double> scale = {};
  // Of the attention weights.
  Dropout dropout = {};
  // The most scores that are written to memory at once. Unset, it is in proportion to the number of frames.
  std::optional<int64_t> most_scores = {};

  // The rest compares positions, so it is only for self-attention.
  AttentionWindow window = {};
  std::optional<Rotary> rotary = {};
  // [H, 2M - 1], of any floating type: column j - i + M - 1 is added to the scaled score of query i and key j. M is at
  // least the longest length.
  at::Tensor distance_bias = {};
  RelativePositions relative = {};

  double score_scale() const;
  bool has_position_scores() const { return distance_bias.defined() || relative.table.defined(); }
  bool uses_positions() const { return !window.is_unlimited() || rotary || has_position_scores(); }
};

// The queries of sequence i attend to the keys of sequence i, and give zeros if it has none. The result is
// [query rows, H * d]. q, k and v have one type.
at::Tensor attention(const Qkv& qkv, const LayoutPtr& queries, const LayoutPtr& keys, const Attention& settings);

// Whether a GPU uses LibTorch's flash attention on packed sequences where it can. On at the start.
void use_variable_length_attention(bool enabled);

}  // namespace rtrain::ops
