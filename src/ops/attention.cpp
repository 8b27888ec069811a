#include "ops/attention.h"

#include <ATen/ops/full.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include <algorithm>
#include <iterator>

#include "kernels/cpu/attention.h"
#include "ops/differentiable.h"
#include "ops/dropout.h"
#include "ops/paths.h"
#include "ops/plain_attention.h"

namespace rtrain::ops {
namespace {

// Views [..., H, d] of the `parts` that alternate within each head of x [..., H * parts * d].
std::vector<at::Tensor> split_heads(const at::Tensor& x, int64_t heads, int64_t parts) {
  return x.unflatten(-1, {heads, parts, x.size(-1) / (heads * parts)}).unbind(-2);
}

// The same for the kernels: part `index` of a contiguous matrix.
kernels::HeadRows head_rows(const at::Tensor& x, int64_t heads, int64_t index = 0, int64_t parts = 1) {
  const int64_t head_stride = x.size(1) / heads;
  return {values_of(x) + index * (head_stride / parts), x.size(1), head_stride};
}

// Without `kv`, the first tensor is qkv.
kernels::AttentionRows attention_rows(const at::Tensor& q, const at::Tensor& kv, const at::Tensor& result,
                                      int64_t heads) {
  const kernels::HeadRows result_rows = head_rows(result, heads);
  if (kv.defined()) {
    return {head_rows(q, heads), head_rows(kv, heads, 0, 2), head_rows(kv, heads, 1, 2), result_rows};
  }
  return {head_rows(q, heads, 0, 3), head_rows(q, heads, 1, 3), head_rows(q, heads, 2, 3), result_rows};
}

at::Tensor contiguous_if_defined(const at::Tensor& x) { return x.defined() ? x.contiguous() : x; }
at::Tensor empty_if_defined(const at::Tensor& x) { return x.defined() ? x.new_empty(x.sizes()) : x; }

// The gradients of the table and the two biases, which the kernel gives one after the other.
Tensors position_gradients(const RelativePositions& relative, c10::ArrayRef<float> sums) {
  if (!relative.table.defined()) {
    return Tensors(3);
  }
  const size_t table = relative.table.numel();
  const size_t bias = (sums.size() - table) / 2;
  return {gradient_like(relative.table, sums.slice(0, table)), gradient_like(relative.bias_u, sums.slice(table, bias)),
          gradient_like(relative.bias_v, sums.slice(table + bias))};
}

// In self-attention `keys` has only a layout, and `queries` holds qkv.
at::Tensor fast_attention(const Sequences& queries, const Sequences& keys, const Attention& attention) {
  const int64_t heads = attention.heads;
  const int64_t width = keys.values.defined() ? queries.values.size(1) : queries.values.size(1) / 3;
  // The closure keeps the layouts, whose offsets the task points to.
  const auto task_for = [=, query_layout = queries.layout, key_layout = keys.layout, causal = attention.causal,
                         rotary = attention.rotary, mask = draw_mask(attention.dropout)](const Tensors& inputs) {
    const auto& [q, kv, table, bias_u, bias_v] = unpack<5>(inputs);
    return kernels::AttentionTask{
        heads,  width / heads, query_layout->offsets(), key_layout->offsets(), causal,
        rotary, mask,          matrix_of(table),        matrix_of(bias_u),     matrix_of(bias_v)};
  };
  const auto backward = [=](const at::Tensor& gradient, const Tensors& saved) {
    const auto& [q, kv, table, bias_u, bias_v] = unpack<5>(saved);
    Tensors gradients = {empty_if_defined(q), empty_if_defined(kv)};
    const std::vector<float> sums =
        kernels::attend_backward(task_for(saved), attention_rows(q, kv, gradient, heads),
                                 attention_rows(gradients[0], gradients[1], gradient, heads));
    std::ranges::move(position_gradients({table, bias_u, bias_v}, sums), std::back_inserter(gradients));
    return gradients;
  };

  const RelativePositions& relative = attention.relative;
  Tensors inputs = {queries.values, keys.values, relative.table, relative.bias_u, relative.bias_v};
  std::ranges::transform(inputs, inputs.begin(), contiguous_if_defined);
  return differentiable(inputs, [&]() -> ForwardResult {
    const at::Tensor result = inputs[0].new_empty({inputs[0].size(0), width});
    kernels::attend(task_for(inputs), attention_rows(inputs[0], inputs[1], result, heads));
    return {result, inputs, backward};
  });
}

// The size of one head in a projection of `parts` parts.
int64_t checked_head_size(const at::Tensor& x, int64_t rows, int64_t parts, const Attention& attention) {
  const int64_t pieces = attention.heads * parts;
  TORCH_CHECK(x.dim() == 2 && x.size(0) == rows && x.size(1) % (attention.rotary ? 2 * pieces : pieces) == 0,
              "attention with ", attention.heads, " heads over ", rows, " frames cannot take values of shape ",
              x.sizes());
  return x.size(1) / pieces;
}

}  // namespace

at::Tensor self_attention(const Sequences& qkv, const Attention& attention) {
  const int64_t size = checked_head_size(qkv.values, qkv.layout->rows(), 3, attention);
  if (const at::Tensor& table = attention.relative.table; table.defined()) {
    TORCH_CHECK(table.size(0) >= 2 * qkv.layout->max_length() - 1 &&
                    (table.size(1) == size || table.size(1) == size * attention.heads),
                "a position table of shape ", table.sizes(), " does not suit ", qkv.layout->max_length(),
                " frames and heads of size ", size);
  }
  if (takes_fast_path(qkv.values)) {
    return fast_attention(qkv, qkv.with_values({}), attention);
  }
  std::vector<at::Tensor> parts = split_heads(qkv.values, attention.heads, 3);
  if (attention.rotary) {
    parts[0] = plain_rotate(parts[0], qkv.layout->positions());
    parts[1] = plain_rotate(parts[1], qkv.layout->positions());
  }
  return plain_attention(qkv.with_values(parts[0]), qkv.with_values(parts[1]), parts[2], attention);
}

at::Tensor cross_attention(const Sequences& q, const Sequences& kv, const Attention& attention) {
  const int64_t size = checked_head_size(q.values, q.layout->rows(), 1, attention);
  TORCH_CHECK(
      q.layout->size() == kv.layout->size() && checked_head_size(kv.values, kv.layout->rows(), 2, attention) == size,
      "the queries and keys of cross-attention must have as many sequences, and heads of one size");
  if (takes_fast_path(q.values) && takes_fast_path(kv.values)) {
    return fast_attention(q, kv, {.heads = attention.heads, .dropout = attention.dropout});
  }
  const std::vector<at::Tensor> parts = split_heads(kv.values, attention.heads, 2);
  return plain_attention(q.with_values(split_heads(q.values, attention.heads, 1)[0]), kv.with_values(parts[0]),
                         parts[1], attention);
}

at::Tensor self_attention_step(const at::Tensor& qkv, const at::Tensor& cache, int64_t position,
                               const Attention& attention) {
  const int64_t size = checked_head_size(qkv, cache.size(0), 3, attention);
  TORCH_CHECK(position < cache.size(1) && cache.size(2) == attention.heads * 2 * size, "a cache of shape ",
              cache.sizes(), " has no room for position ", position);
  if (takes_fast_path(qkv) && cache.is_contiguous()) {
    at::Tensor result = qkv.new_empty({qkv.size(0), attention.heads * size});
    kernels::attend_step(
        {qkv.size(0), attention.heads, size, attention.rotary, values_of(cache), cache.stride(0), position},
        attention_rows(qkv.contiguous(), {}, result, attention.heads));
    return result;
  }
  std::vector<at::Tensor> parts = split_heads(qkv, attention.heads, 3);
  if (attention.rotary) {
    const at::Tensor positions = at::full({1}, position, qkv.options().dtype(at::kLong));
    parts[0] = plain_rotate(parts[0], positions);
    parts[1] = plain_rotate(parts[1], positions);
  }
  const std::vector<at::Tensor> past = split_heads(cache.narrow(1, 0, position + 1), attention.heads, 2);
  past[0].select(1, position).copy_(parts[1]);
  past[1].select(1, position).copy_(parts[2]);
  return at::scaled_dot_product_attention(parts[0].unsqueeze(2), past[0].transpose(1, 2), past[1].transpose(1, 2))
      .flatten(1);
}

}  // namespace rtrain::ops
