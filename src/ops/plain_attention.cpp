#include "ops/plain_attention.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <limits>
#include <optional>

#include "ops/attention_plan.h"
#include "ops/dropout.h"
#include "ops/paths.h"
#include "ops/transfer.h"

namespace rtrain::ops {
namespace {

// The whole batch, or one tile as a batch of its own.
struct PlainTile {
  const Layout& queries;
  const Layout& keys;
  // The row of each query in the whole batch. Undefined if this is the whole batch.
  at::Tensor query_rows = {};
  // For a block of a single sequence: the positions of its first query and key.
  std::optional<int64_t> first_query = {};
  int64_t first_key = 0;
};

// From [rows, H, d] to [sequences, H, longest, d], filled up with zeros.
at::Tensor padded(const at::Tensor& x, const Layout& layout) { return layout.padded(x).transpose(1, 2); }

at::Tensor packed(const at::Tensor& x, const Layout& layout) {
  return x.transpose(1, 2).flatten(0, 1).index_select(0, layout.padded_places()).flatten(1);
}

at::Tensor count_from(int64_t first, int64_t count, at::Device device) {
  return at::arange(first, first + count, at::TensorOptions(device).dtype(at::kLong));
}

at::Tensor padded_positions(const Layout& layout, int64_t first) {
  return count_from(first, std::max<int64_t>(layout.max_length(), 1), layout.device());
}

// [sequences, 1, 1, keys]. An empty sequence shows one frame of padding, whose value is the zero that is wanted.
at::Tensor real_keys(const Layout& keys) {
  const auto rule = [](const Layout& layout) {
    const int64_t longest = std::max<int64_t>(layout.max_length(), 1);
    std::vector<int64_t> is_real(layout.size() * longest);
    for (int64_t i = 0; i < layout.size(); ++i) {
      std::fill_n(is_real.begin() + i * longest, std::max<int64_t>(layout.lengths()[i], 1), 1);
    }
    return is_real;
  };
  return keys.index("real keys", rule, at::kBool).view({keys.size(), 1, 1, -1});
}

// [sequences or 1, 1, queries, 1]
at::Tensor query_positions(const PlainTile& tile) {
  at::Tensor positions = padded_positions(tile.queries, tile.first_query.value_or(0)).view({1, 1, -1, 1});
  if (tile.first_query || &tile.queries == &tile.keys) {
    return positions;
  }
  const at::Tensor firsts = tile.keys.lengths_on_device() - tile.queries.lengths_on_device();
  return (positions + firsts.view({-1, 1, 1, 1})).clamp_max(tile.keys.max_length() - 1);
}

// Which keys a query sees, to be broadcast to [sequences, H, queries, keys].
at::Tensor visible_keys(const PlainTile& tile, const AttentionWindow& window) {
  // A single query is at the last position, so nothing lies to its right.
  if (window.is_unlimited() ||
      (window.left == AttentionWindow::kUnlimited && tile.queries.max_length() == 1 && !tile.first_query)) {
    return real_keys(tile.keys);
  }
  const at::Tensor key_positions = padded_positions(tile.keys, tile.first_key);
  // Padding takes the last position, so that it sees some key and gives no NaN.
  const at::Tensor last = (tile.keys.lengths_on_device() - 1).clamp_min(0).view({-1, 1, 1, 1}) + tile.first_key;
  const at::Tensor positions = query_positions(tile).minimum(last);
  const at::Tensor chunk_starts = window.chunk_size == 1 ? positions : positions - positions % window.chunk_size;
  return real_keys(tile.keys)
      .logical_and(key_positions >= chunk_starts - window.left)
      .logical_and(key_positions < chunk_starts + (window.chunk_size + window.right));
}

// [sequences or 1, H, queries, keys]
at::Tensor distance_scores(const at::Tensor& bias, const PlainTile& tile) {
  const at::Tensor columns =
      padded_positions(tile.keys, tile.first_key + bias.size(1) / 2) - query_positions(tile).squeeze(1);
  return bias.index_select(1, columns.flatten()).unflatten(1, columns.sizes()).transpose(0, 1);
}

at::Tensor with_bias(const at::Tensor& q, const at::Tensor& bias) {
  return bias.defined() ? q + bias.to(q.scalar_type()).unsqueeze(1) : q;
}

// (q_i + bias_v) . p_(j - i) for padded q.
at::Tensor position_scores(const at::Tensor& q, const RelativePositions& relative, const PlainTile& tile) {
  const int64_t queries = q.size(2);
  const int64_t keys = std::max<int64_t>(tile.keys.max_length(), 1);
  const int64_t distances = queries + keys - 1;
  const int64_t first_distance = tile.first_key - (tile.first_query.value_or(0) + queries - 1);
  const at::Tensor table = relative.table.narrow(0, relative.table.size(0) / 2 + first_distance, distances);
  at::Tensor by_distance =
      with_bias(q, relative.bias_v).matmul(table.to(q.scalar_type()).unflatten(1, {-1, q.size(3)}).permute({1, 2, 0}));
  if (queries == 1) {
    return by_distance;
  }
  // Read with rows one element shorter, each row starts one distance earlier than the row before it.
  return by_distance.flatten(2)
      .narrow(2, queries - 1, queries * (distances - 1))
      .unflatten(2, {queries, distances - 1})
      .narrow(3, 0, keys);
}

// Drops the same weights as the kernels, whose mask has a row for each query and head.
at::Tensor drop_weights(const at::Tensor& weights, const PlainTile& tile, Dropout dropout) {
  if (dropout.rate == 0) {
    return weights;
  }
  const at::Device device = weights.device();
  const int64_t heads = weights.size(1);
  const at::Tensor queries = tile.query_rows.defined() ? tile.query_rows : count_from(0, tile.queries.rows(), device);
  const at::Tensor rows =
      padded((queries.unsqueeze(1) * heads + count_from(0, heads, device)).unsqueeze(2), tile.queries);
  const kernels::Mask mask = draw_mask(dropout);
  return weights * kept_by(mask, rows, padded_positions(tile.keys, tile.first_key)) * mask.scale;
}

at::Tensor padded_attention(const SplitHeads& heads, const PlainTile& tile, const Attention& settings) {
  const Layout& queries = tile.queries;
  const at::Tensor q = padded(heads.q, queries);
  const at::Tensor k = padded(heads.k, tile.keys);
  const at::Tensor v = padded(heads.v, tile.keys);
  const double scale = settings.score_scale();
  const bool drops = settings.dropout.rate > 0;
  if (settings.window.is_causal() && settings.window.left == AttentionWindow::kUnlimited && &queries == &tile.keys &&
      !settings.has_position_scores() && !drops) {
    // Padding comes after every real query, so the causal mask hides it as well.
    return packed(at::scaled_dot_product_attention(q, k, v, {}, 0, true, scale), queries);
  }

  at::Tensor offsets =
      settings.relative.table.defined() ? position_scores(q, settings.relative, tile) * scale : q.new_zeros({1});
  if (settings.distance_bias.defined()) {
    offsets = offsets + distance_scores(settings.distance_bias, tile).to(q.scalar_type());
  }
  offsets = at::where(visible_keys(tile, settings.window), offsets, -std::numeric_limits<double>::infinity());
  const at::Tensor content_q = with_bias(q, settings.relative.bias_u);
  // CUDA's fused kernels keep what their backward pass needs only if q, k or v takes a gradient.
  const bool trains_offsets_alone = needs_gradient({offsets}) && !needs_gradient({content_q, k, v});
  if (!drops && !trains_offsets_alone) {
    // CUDA's fused kernels want the keys of a mask next to each other.
    return packed(at::scaled_dot_product_attention(content_q, k, v, offsets.contiguous(), 0, false, scale), queries);
  }
  const at::Tensor weights = (at_least_float32(content_q.matmul(k.mT())) * scale + offsets).softmax(-1);
  return packed(drop_weights(weights, tile, settings.dropout).to(v.scalar_type()).matmul(v), queries);
}

// The rows of a tile's sequences from position `first` on, at most `count` of each.
struct TileRows {
  TileRows(const Layout& all, const AttentionPlan& plan, const AttentionTile& tile, int64_t first, int64_t count) {
    Lengths lengths;
    for (int64_t place = tile.first_sequence; place < tile.first_sequence + tile.sequences; ++place) {
      const int64_t sequence = plan.order.empty() ? place : plan.order[place];
      lengths.push_back(std::min(all.lengths()[sequence] - first, count));
      for (int64_t i = 0; i < lengths.back(); ++i) {
        rows.push_back(all.offsets()[sequence] + first + i);
      }
    }
    layout = Layout::make(std::move(lengths), all.device());
    on_device = to_device(rows, all.device());
  }

  std::vector<int64_t> rows;
  at::Tensor on_device;
  LayoutPtr layout;
};

at::Tensor attention_by_tiles(const SplitHeads& heads, const Layout& queries, const Layout& keys,
                              const AttentionPlan& plan, const Attention& settings) {
  std::vector<at::Tensor> results;
  // Where each query's result is among them.
  std::vector<int64_t> places(queries.rows());
  int64_t next_place = 0;
  for (const AttentionTile& tile : plan.tiles) {
    const TileRows q(queries, plan, tile, tile.first_query, tile.queries);
    const TileRows k(keys, plan, tile, tile.first_key, tile.keys);
    if (q.rows.empty()) {
      continue;
    }
    const int64_t sequence = plan.order.empty() ? tile.first_sequence : plan.order[tile.first_sequence];
    const bool is_block = tile.queries < queries.lengths()[sequence];
    PlainTile part{*q.layout, &queries == &keys && !is_block ? *q.layout : *k.layout, q.on_device};
    if (is_block) {
      part.first_query = keys.lengths()[sequence] - queries.lengths()[sequence] + tile.first_query;
      part.first_key = tile.first_key;
    }
    results.push_back(padded_attention({heads.q.index_select(0, q.on_device), heads.k.index_select(0, k.on_device),
                                        heads.v.index_select(0, k.on_device)},
                                       part, settings));
    for (const int64_t row : q.rows) {
      places[row] = next_place++;
    }
  }
  return at::cat(results).index_select(0, to_device(std::move(places), queries.device()));
}

// Gives each head of the queries its own copy of the head that it shares.
at::Tensor repeat_heads(const at::Tensor& x, int64_t times) {
  return times == 1 ? x : x.unsqueeze(2).expand({-1, -1, times, -1}).flatten(1, 2);
}

}  // namespace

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
  // A captured graph could not change the rows of the tiles.
  if (!queries.is_filled() && !keys.is_filled()) {
    if (const AttentionPlan plan = plan_attention(queries, keys, settings, sizeof(float)); plan.tiles.size() > 1) {
      return attention_by_tiles(repeated, queries, keys, plan, settings);
    }
  }
  return padded_attention(repeated, {queries, keys}, settings);
}

}  // namespace rtrain::ops
