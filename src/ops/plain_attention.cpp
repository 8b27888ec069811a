#include "ops/plain_attention.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/_efficient_attention_forward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <atomic>
#include <limits>

#include "ops/dropout.h"
#include "ops/paths.h"

namespace rtrain::ops {
namespace {

std::atomic<bool> variable_length_enabled = false;

// From [rows, H, d] to [sequences, H, longest, d], filled up with zeros.
at::Tensor padded(const at::Tensor& x, const Layout& layout) { return layout.padded(x).transpose(1, 2); }

at::Tensor packed(const at::Tensor& x, const Layout& layout) {
  return x.transpose(1, 2).flatten(0, 1).index_select(0, layout.padded_places()).flatten(1);
}

at::Tensor padded_positions(const Layout& layout) {
  return at::arange(std::max<int64_t>(layout.max_length(), 1), at::TensorOptions(layout.device()).dtype(at::kLong));
}

// [sequences, 1, 1, 1]. An empty sequence shows one frame of padding, whose value is the zero that is wanted.
at::Tensor visible_lengths(const Layout& keys) {
  return keys
      .index("lengths_of_at_least_one",
             [](const Layout& layout) {
               Lengths raised = layout.lengths();
               std::ranges::replace(raised, 0, 1);
               return raised;
             })
      .view({-1, 1, 1, 1});
}

// [sequences, 1, queries, 1]. Padding takes the last position, so that it sees some key and gives no NaN.
at::Tensor query_positions(const Layout& queries, const Layout& keys) {
  at::Tensor positions = padded_positions(queries).unsqueeze(1);
  if (&queries != &keys) {
    positions = positions + (keys.lengths_on_device() - queries.lengths_on_device()).view({-1, 1, 1, 1});
  }
  return positions.minimum(visible_lengths(keys) - 1);
}

// The two kinds of window that ATen's kernels know without a mask.
bool sees_all_keys(const AttentionWindow& window, const Layout& queries) {
  // A single query is at the last position, so nothing lies to its right.
  return window.is_unlimited() || (window.left == AttentionWindow::kUnlimited && queries.max_length() == 1);
}
bool sees_all_earlier_keys(const AttentionWindow& window, const Layout& queries, const Layout& keys) {
  return window.is_causal() && window.left == AttentionWindow::kUnlimited && &queries == &keys;
}

// Which keys a query sees, to be broadcast to [sequences, H, queries, keys].
at::Tensor visible_keys(const Layout& queries, const Layout& keys, const AttentionWindow& window) {
  const at::Tensor key_positions = padded_positions(keys);
  at::Tensor is_real = key_positions < visible_lengths(keys);
  if (sees_all_keys(window, queries)) {
    return is_real;
  }
  const at::Tensor positions = query_positions(queries, keys);
  const at::Tensor chunk_starts = window.chunk_size == 1 ? positions : positions - positions % window.chunk_size;
  return is_real.logical_and(key_positions >= chunk_starts - window.left)
      .logical_and(key_positions < chunk_starts + (window.chunk_size + window.right));
}

// [sequences or 1, H, queries, keys]
at::Tensor distance_scores(const at::Tensor& bias, const Layout& queries, const Layout& keys) {
  const at::Tensor positions =
      &queries == &keys ? padded_positions(queries).view({1, -1, 1}) : query_positions(queries, keys).squeeze(1);
  const at::Tensor columns = padded_positions(keys) - positions + bias.size(1) / 2;
  return bias.index_select(1, columns.flatten()).unflatten(1, columns.sizes()).transpose(0, 1);
}

at::Tensor with_bias(const at::Tensor& q, const at::Tensor& bias) {
  return bias.defined() ? q + bias.to(q.scalar_type()).unsqueeze(1) : q;
}

// (q_i + bias_v) . p_(j - i) for padded q.
at::Tensor position_scores(const at::Tensor& q, const RelativePositions& relative) {
  const int64_t length = q.size(2);
  const at::Tensor table = relative.table.narrow(0, relative.table.size(0) / 2 - (length - 1), 2 * length - 1);
  at::Tensor by_distance =
      with_bias(q, relative.bias_v).matmul(table.to(q.scalar_type()).unflatten(1, {-1, q.size(3)}).permute({1, 2, 0}));
  if (length == 1) {
    return by_distance;
  }
  // Read with rows one element shorter, each row starts one distance earlier than the row before it.
  return by_distance.flatten(2)
      .narrow(2, length - 1, length * (2 * length - 2))
      .unflatten(2, {length, 2 * length - 2})
      .narrow(3, 0, length);
}

// Drops the same weights as the CPU's kernel, whose mask has a row for each query and head.
at::Tensor drop_weights(const at::Tensor& weights, const Layout& queries, Dropout settings) {
  const at::Tensor ones = weights.new_ones({queries.rows(), weights.size(1), weights.size(3)});
  return weights * padded(dropout(ones, settings), queries);
}

at::Tensor padded_attention(const SplitHeads& heads, const Layout& queries, const Layout& keys,
                            const Attention& settings) {
  const at::Tensor q = padded(heads.q, queries);
  const at::Tensor k = padded(heads.k, keys);
  const at::Tensor v = padded(heads.v, keys);
  const double scale = settings.score_scale();
  const double dropout_rate = settings.dropout.rate;
  const bool relative = settings.relative.table.defined();
  const bool biased = settings.distance_bias.defined();
  const bool keyed_dropout = dropout_rate > 0 && q.is_cpu();
  if (sees_all_earlier_keys(settings.window, queries, keys) && !relative && !biased && !keyed_dropout) {
    // Padding comes after every real query, so the causal mask hides it as well.
    return packed(at::scaled_dot_product_attention(q, k, v, {}, dropout_rate, true, scale), queries);
  }

  at::Tensor offsets = relative ? position_scores(q, settings.relative) * scale : q.new_zeros({1});
  if (biased) {
    offsets = offsets + distance_scores(settings.distance_bias, queries, keys).to(q.scalar_type());
  }
  offsets = at::where(visible_keys(queries, keys, settings.window), offsets, -std::numeric_limits<double>::infinity());
  const at::Tensor content_q = with_bias(q, settings.relative.bias_u);
  // CUDA's fused kernels keep what their backward pass needs only if q, k or v takes a gradient.
  const bool trains_offsets_alone = needs_gradient({offsets}) && !needs_gradient({content_q, k, v});
  if (!keyed_dropout && !trains_offsets_alone) {
    // CUDA's fused kernels want the keys of a mask next to each other.
    return packed(at::scaled_dot_product_attention(content_q, k, v, offsets.contiguous(), dropout_rate, false, scale),
                  queries);
  }
  const at::Tensor weights = (at_least_float32(content_q.matmul(k.mT())) * scale + offsets).softmax(-1);
  return packed(drop_weights(weights, queries, settings.dropout).to(v.scalar_type()).matmul(v), queries);
}

bool suits_variable_length(const at::Tensor& q, const Layout& queries, const Layout& keys, const Attention& settings) {
  const auto has_no_empty = [](const Layout& layout) { return std::ranges::count(layout.lengths(), 0) == 0; };
  // On sequences of several lengths, the float32 kernel draws other dropout masks backward than forward.
  const bool has_kernel =
      at::isReducedFloatingType(q.scalar_type()) || (q.scalar_type() == at::kFloat && settings.dropout.rate == 0);
  const bool needs_no_mask =
      !settings.relative.table.defined() && !settings.distance_bias.defined() &&
      (sees_all_keys(settings.window, queries) || sees_all_earlier_keys(settings.window, queries, keys));
  return variable_length_enabled && q.is_cuda() && has_kernel && needs_no_mask && settings.head_dim % 8 == 0 &&
         settings.head_dim <= 128 && has_no_empty(queries) && has_no_empty(keys);
}

at::Tensor variable_length_attention(const SplitHeads& heads, const Layout& queries, const Layout& keys,
                                     const Attention& settings) {
  const auto& [q, k, v] = heads;
  const at::Tensor query_starts = queries.offsets_on_device().to(at::kInt);
  const at::Tensor key_starts = keys.offsets_on_device().to(at::kInt);
  const bool causal = sees_all_earlier_keys(settings.window, queries, keys);
  if (v.scalar_type() != at::kFloat) {
    return std::get<0>(at::_flash_attention_forward(q, k, v, query_starts, key_starts, queries.max_length(),
                                                    keys.max_length(), settings.dropout.rate, causal, false,
                                                    settings.score_scale()))
        .flatten(1);
  }
  // Flash attention has no float32. This kernel wants a batch of one, and calls the causal mask type 1.
  const auto batch = [](const at::Tensor& x) { return x.contiguous().unsqueeze(0); };
  return std::get<0>(at::_efficient_attention_forward(batch(q), batch(k), batch(v), {}, query_starts, key_starts,
                                                      queries.max_length(), keys.max_length(), settings.dropout.rate,
                                                      causal ? 1 : 0, needs_gradient({q, k, v}),
                                                      settings.score_scale()))
      .squeeze(0)
      .flatten(1);
}

// Gives each head of the queries its own copy of the head that it shares.
at::Tensor repeat_heads(const at::Tensor& x, int64_t times) {
  return times == 1 ? x : x.unsqueeze(2).expand({-1, -1, times, -1}).flatten(1, 2);
}

}  // namespace

void use_variable_length_attention(bool enabled) { variable_length_enabled = enabled; }

SplitHeads split_heads(const Qkv& qkv, int64_t head_dim) {
  // A fused projection is taken apart only once, so that the backward pass joins its gradients in one step.
  const Heads* last = nullptr;
  std::vector<at::Tensor> parts;
  const auto view = [&](const Heads& x) {
    const int64_t heads = x.projection.size(1) / (x.parts * head_dim);
    if (x.parts == 1) {
      return x.projection.unflatten(1, {heads, head_dim});
    }
    if (last == nullptr || !last->projection.is_same(x.projection) || last->parts != x.parts) {
      parts = x.projection.unflatten(1, {heads, x.parts, head_dim}).unbind(2);
      last = &x;
    }
    return parts[x.part];
  };
  return {view(qkv.q), view(qkv.k), view(qkv.v)};
}

at::Tensor plain_attention(const SplitHeads& heads, const Layout& queries, const Layout& keys,
                           const Attention& settings) {
  if (queries.rows() == 0) {
    return heads.q.flatten(1);
  }
  const int64_t group_size = settings.heads / settings.kv_heads;
  const SplitHeads repeated = {heads.q, repeat_heads(heads.k, group_size), repeat_heads(heads.v, group_size)};
  return suits_variable_length(heads.q, queries, keys, settings)
             ? variable_length_attention(repeated, queries, keys, settings)
             : padded_attention(repeated, queries, keys, settings);
}

}  // namespace rtrain::ops
