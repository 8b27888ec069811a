#pragma once

#include <ATen/core/Tensor.h>

#include <string>

#include "config/options.h"
#include "graph/context.h"
#include "graph/module.h"
#include "nn/dropout.h"
#include "nn/inherited.h"
#include "nn/linear.h"
#include "ops/layout.h"

namespace rtrain {

class RelativePositions;
class KeyValueCache;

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

}  // namespace rtrain
