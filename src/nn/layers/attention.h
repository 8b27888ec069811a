#pragma once

#include <ATen/core/Tensor.h>

#include <string>

#include "config/options.h"
#include "graph/context.h"
#include "graph/module.h"
#include "nn/layers/dropout.h"
#include "nn/layers/inherited.h"
#include "nn/layers/linear.h"
#include "ops/layout.h"

namespace rtrain {

class RelativePositions;

// The keys and values of the frames so far, for each hypothesis of a search.
class KeyValueCache {
 public:
  // Row i becomes the former row rows[i].
  void select(const at::Tensor& rows);

 private:
  friend class SelfAttention;

  // Makes room for one more frame of each row of `qkv`.
  void grow(const at::Tensor& qkv);

  // [rows, capacity, 2D]; undefined before the first step.
  at::Tensor frames_;
  int64_t length_ = 0;
};

// Any class that `self_att` can name: plain, causal, rotary or with relative positions.
class SelfAttention final : public Module {
 public:
  // Pass options.child_or_empty("self_att").
  SelfAttention(const Options& options, const Inherited& parent, const std::string& default_class);

  bool is_causal() const { return causal_; }

  at::Tensor forward(const Sequences& x, const Residual& residual, Context& context) const;
  // For a causal class: x has the next frame of each hypothesis.
  at::Tensor step(const at::Tensor& x, KeyValueCache& cache, const Residual& residual, Context& context) const;

 private:
  int64_t num_heads_;
  double dropout_;
  bool causal_;
  bool rotary_;
  const Linear* qkv_;
  const Linear* proj_;
  const RelativePositions* relative_ = nullptr;
};

class CrossAttention final : public Module {
 public:
  // What the queries attend to.
  struct Memory {
    // From project().
    Sequences keys_and_values;
    // How many rows of the decoder belong to each of those sequences.
    LayoutPtr queries;
  };

  CrossAttention(const Options& options, const Inherited& parent, int64_t encoder_dim);

  Sequences project(const Sequences& encoder, Context& context) const;
  at::Tensor forward(const at::Tensor& x, const Memory& memory, const Residual& residual, Context& context) const;

 private:
  int64_t num_heads_;
  double dropout_;
  const Linear* q_;
  const Linear* kv_;
  const Linear* proj_;
};

}  // namespace rtrain
