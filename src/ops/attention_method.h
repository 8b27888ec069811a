#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "ops/attention.h"
#include "ops/differentiable.h"

// The fast paths of ops::attention.
namespace rtrain::ops {

// The arguments of one call. It has queries and keys, and its tensors are contiguous once a method gets them. Where
// positions matter, queries and keys have the same layout.
struct AttentionJob {
  Qkv qkv;
  const Layout& queries;
  const Layout& keys;
  Attention settings;

  at::Tensor new_result() const {
    return qkv.q.projection.new_empty({queries.rows(), settings.heads * settings.head_dim});
  }
};

struct AttentionGradients {
  // These are allocated, laid out as the projections are. One of a single part may be replaced instead of written.
  Qkv qkv;
  // A method makes those that the job has, in any floating type.
  at::Tensor distance_bias = {};
  RelativePositions relative = {};
};

// Both functions run with autograd off.
struct AttentionMethod {
  // Gives the result. If `trains`, it is followed by what the backward pass gets as `kept`.
  Tensors (*forward)(const AttentionJob& job, bool trains);
  void (*backward)(const AttentionJob& job, const at::Tensor& gradient, std::span<const at::Tensor> kept,
                   AttentionGradients& found);
};

// The methods of a GPU, or null if they do not take the job.
const AttentionMethod* flash_attention_for(const AttentionJob& job);
const AttentionMethod* tiled_attention_for(const AttentionJob& job);

}  // namespace rtrain::ops
