#include "ops/attention.h"

#include <ATen/ops/full.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include "ops/plain_attention.h"

namespace rtrain::ops {
namespace {

// Views [..., H, d] of the `parts` that alternate within each head of x [..., H * parts * d].
std::vector<at::Tensor> split_heads(const at::Tensor& x, int64_t heads, int64_t parts) {
  return x.unflatten(-1, {heads, parts, x.size(-1) / (heads * parts)}).unbind(-2);
}

}  // namespace

at::Tensor self_attention(const Sequences& qkv, const Attention& attention) {
  std::vector<at::Tensor> parts = split_heads(qkv.values, attention.heads, 3);
  if (attention.rotary) {
    parts[0] = plain_rotate(parts[0], qkv.layout->positions());
    parts[1] = plain_rotate(parts[1], qkv.layout->positions());
  }
  return plain_attention(qkv.with_values(parts[0]), qkv.with_values(parts[1]), parts[2], attention);
}

at::Tensor cross_attention(const Sequences& q, const Sequences& kv, const Attention& attention) {
  const std::vector<at::Tensor> parts = split_heads(kv.values, attention.heads, 2);
  return plain_attention(q.with_values(split_heads(q.values, attention.heads, 1)[0]), kv.with_values(parts[0]),
                         parts[1], attention);
}

at::Tensor self_attention_step(const at::Tensor& qkv, const at::Tensor& cache, int64_t position,
                               const Attention& attention) {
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
