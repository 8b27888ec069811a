#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "config/options.h"
#include "graph/context.h"
#include "graph/module.h"
#include "nn/layers/dropout.h"
#include "nn/layers/inherited.h"
#include "nn/layers/linear.h"
#include "nn/layers/norm.h"
#include "ops/attention.h"
#include "ops/kv_cache.h"
#include "ops/layout.h"

namespace rtrain {

class RelativeBias;
class RelativePositions;

// What self-attention and cross-attention share: the heads, and the output projection.
class AttentionModule : public Module {
 protected:
  AttentionModule(std::string class_name, const Options& options, const Inherited& parent);

  // The sizes of the projected queries, and of the keys or the values.
  int64_t query_dim() const { return settings_.heads * settings_.head_dim; }
  int64_t key_dim() const { return settings_.kv_heads * settings_.head_dim; }
  const Linear* add_linear(std::string name, int64_t in_dim, int64_t out_dim, double init_scale = 1);
  // The separate projection `k`.
  const Linear* add_keys(const Options& options, int64_t in_dim);
  void add_output_projection(const Options& options, int64_t dim);

  // Without dropout and whatever else changes from batch to batch.
  ops::Attention settings_;
  Dropout dropout_;
  bool with_bias_;
  const Linear* proj_ = nullptr;
};

// Any class that `self_att` can name: plain, causal, rotary or with relative positions.
class SelfAttention final : public AttentionModule {
 public:
  // Pass options.child_or_empty("self_att"). `first` is the attention of the stack's first layer, or null within it.
  SelfAttention(const Options& options, const Inherited& parent, const std::string& default_class,
                const SelfAttention* first);

  bool is_causal() const { return class_name().ends_with("causal_self_attention"); }

  at::Tensor forward(const Sequences& x, const Residual& residual, Context& context) const;
  // For a causal class in a search: x has the new frames of each hypothesis, and `cache` the earlier ones.
  at::Tensor advance(const at::Tensor& x, ops::KvCache& cache, const ops::CacheLookup& lookup, const Residual& residual,
                     Context& context) const;

 private:
  void add_input_projections(const Options& options, int64_t dim);
  ops::Qkv project(const at::Tensor& x, Context& context) const;
  ops::Attention settings_for(const Layout& keys) const;

  // Either the first is set, or the other three.
  const Linear* qkv_ = nullptr;
  const Linear* q_ = nullptr;
  const Linear* k_ = nullptr;
  const Linear* v_ = nullptr;
  // Each of these may be null.
  const Norm* q_norm_ = nullptr;
  const Norm* k_norm_ = nullptr;
  const RelativeBias* relative_bias_ = nullptr;
  const RelativePositions* relative_positions_ = nullptr;
};

class CrossAttention final : public AttentionModule {
 public:
  CrossAttention(const Options& options, const Inherited& parent, int64_t encoder_dim);

  // The layout of x has one sequence for each of the encoder's.
  at::Tensor forward(const Sequences& x, const Sequences& encoder, const Residual& residual, Context& context) const;

  // For a search: projects the encoder's output once, for all steps.
  ops::KvCache start(const Sequences& encoder, Context& context) const;
  at::Tensor advance(const at::Tensor& x, const ops::KvCache& cache, const ops::CacheLookup& lookup,
                     const Residual& residual, Context& context) const;

 private:
  const Linear* q_;
  // Either the first is set, or the other two.
  const Linear* kv_ = nullptr;
  const Linear* k_ = nullptr;
  const Linear* v_ = nullptr;
};

// The layout of `queries` with all chunks or hypotheses of one sequence of `keys` joined. `levels` is how much deeper
// they are nested. They follow each other, so the keys are neither copied nor projected for each.
LayoutPtr queries_by_source(const LayoutPtr& queries, const Layout& keys, int levels);

}  // namespace rtrain
