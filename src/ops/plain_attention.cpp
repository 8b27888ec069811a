#include "ops/plain_attention.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/_efficient_attention_forward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <atomic>
#include <cmath>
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

// Which keys a query sees, to be broadcast to [sequences, H, queries, keys].
at::Tensor visible_keys(const Layout& keys, int64_t length, bool causal) {
  const at::Tensor places = at::arange(length, at::TensorOptions(keys.device()).dtype(at::kLong));
  if (causal) {
    // Padding comes after every real query, so this hides it as well.
    return places <= places.unsqueeze(1);
  }
  // An empty sequence shows one frame of padding, whose value is the zero that is wanted.
  const at::Tensor& lengths = keys.index("lengths_of_at_least_one", [](const Layout& layout) {
    Lengths raised = layout.lengths();
    std::ranges::replace(raised, 0, 1);
    return raised;
  });
  return places < lengths.view({-1, 1, 1, 1});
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

// The CPU draws the mask of the fast path, which has a row for each query and head.
at::Tensor drop_weights(const at::Tensor& weights, const Layout& queries, Dropout settings) {
  const at::Tensor ones = weights.new_ones({queries.rows(), weights.size(1), weights.size(3)});
  return weights * padded(dropout(ones, settings), queries);
}

at::Tensor padded_attention(const Sequences& queries, const Sequences& keys, const at::Tensor& values,
                            const Attention& attention) {
  const at::Tensor q = padded(queries.values, *queries.layout);
  const at::Tensor k = padded(keys.values, *keys.layout);
  const at::Tensor v = padded(values, *keys.layout);
  const bool relative = attention.relative.table.defined();
  const bool own_dropout = attention.dropout.rate > 0 && q.is_cpu();
  if (attention.causal && !relative && !own_dropout) {
    return packed(at::scaled_dot_product_attention(q, k, v, {}, attention.dropout.rate, true), *queries.layout);
  }

  const double scale = 1 / std::sqrt(q.size(3));
  const at::Tensor offsets = at::where(visible_keys(*keys.layout, k.size(2), attention.causal),
                                       relative ? position_scores(q, attention.relative) * scale : q.new_zeros({1}),
                                       -std::numeric_limits<double>::infinity());
  const at::Tensor content_q = with_bias(q, attention.relative.bias_u);
  if (!own_dropout) {
    return packed(at::scaled_dot_product_attention(content_q, k, v, offsets, attention.dropout.rate), *queries.layout);
  }
  const at::Tensor weights = (at_least_float32(content_q.matmul(k.mT())) * scale + offsets).softmax(-1);
  return packed(drop_weights(weights, *queries.layout, attention.dropout).to(v.scalar_type()).matmul(v),
                *queries.layout);
}

bool suits_variable_length(const Sequences& q, const Sequences& k, const Attention& attention) {
  const auto has_no_empty = [](const Layout& layout) { return std::ranges::count(layout.lengths(), 0) == 0; };
  const int64_t head_size = q.values.size(2);
  // On sequences of several lengths, the float32 kernel draws other dropout masks backward than forward.
  const bool has_kernel = at::isReducedFloatingType(q.values.scalar_type()) ||
                          (q.values.scalar_type() == at::kFloat && attention.dropout.rate == 0);
  return variable_length_enabled && q.values.is_cuda() && has_kernel && !attention.relative.table.defined() &&
         head_size % 8 == 0 && head_size <= 128 && has_no_empty(*q.layout) && has_no_empty(*k.layout);
}

at::Tensor variable_length_attention(const Sequences& q, const Sequences& k, const at::Tensor& v,
                                     const Attention& attention) {
  const at::Tensor query_starts = q.layout->offsets_on_device().to(at::kInt);
  const at::Tensor key_starts = k.layout->offsets_on_device().to(at::kInt);
  const int64_t queries = q.layout->max_length();
  const int64_t keys = k.layout->max_length();
  if (v.scalar_type() != at::kFloat) {
    return std::get<0>(at::_flash_attention_forward(q.values, k.values, v, query_starts, key_starts, queries, keys,
                                                    attention.dropout.rate, attention.causal, false))
        .flatten(1);
  }
  // Flash attention has no float32. This kernel wants a batch of one, and calls the causal mask type 1.
  const auto batch = [](const at::Tensor& x) { return x.contiguous().unsqueeze(0); };
  return std::get<0>(at::_efficient_attention_forward(batch(q.values), batch(k.values), batch(v), {}, query_starts,
                                                      key_starts, queries, keys, attention.dropout.rate,
                                                      attention.causal ? 1 : 0, needs_gradient({q.values, v})))
      .squeeze(0)
      .flatten(1);
}

}  // namespace

void use_variable_length_attention(bool enabled) { variable_length_enabled = enabled; }

at::Tensor plain_rotate(const at::Tensor& x, const at::Tensor& positions) {
  const int64_t size = x.size(2);
  const at::Tensor rates =
      (at::arange(0, size, 2, x.options().dtype(at::kDouble)) * (-std::log(10000.0) / static_cast<double>(size))).exp();
  const at::Tensor angles = positions.view({-1, 1, 1}) * rates;
  const std::vector<at::Tensor> pair = at_least_float32(x).unflatten(2, {size / 2, 2}).unbind(3);
  const at::Tensor cos = angles.cos().to(pair[0].scalar_type());
  const at::Tensor sin = angles.sin().to(pair[0].scalar_type());
  return at::stack({pair[0] * cos - pair[1] * sin, pair[0] * sin + pair[1] * cos}, 3).flatten(2).to(x.scalar_type());
}

at::Tensor plain_attention(const Sequences& q, const Sequences& k, const at::Tensor& v, const Attention& attention) {
  if (q.layout->rows() == 0) {
    return q.values.flatten(1);
  }
  return suits_variable_length(q, k, attention) ? variable_length_attention(q, k, v, attention)
                                                : padded_attention(q, k, v, attention);
}

}  // namespace rtrain::ops
