#pragma once

#include <ATen/core/Tensor.h>

#include "graph/context.h"
#include "graph/logits.h"
#include "graph/module.h"
#include "nn/layers/dropout.h"

namespace rtrain {

// x * weight + bias over the last axis, in the context's compute type.
// Like every sub-module, it calls Context::within itself.
class Linear final : public OutputLayer {
 public:
  Linear(int64_t in_dim, int64_t out_dim, bool with_bias = true, double init_scale = 1);
  // Applies an embedding's matrix [out, in] transposed.
  Linear(const Parameter* shared_weight, bool with_bias);

  at::Tensor forward(const at::Tensor& x, Context& context) const;
  at::Tensor forward(const at::Tensor& x, const Residual& residual, Context& context) const;

  // For operations that fuse this layer with others.
  ops::Projection projection(const Context& context) const override;

 private:
  const Parameter* weight_;
  const Parameter* bias_ = nullptr;
};

// A row of `weight` for each label, in the context's compute type.
class Embedding final : public Module {
 public:
  Embedding(int64_t num_labels, int64_t out_dim);
  explicit Embedding(const Parameter* shared_weight);

  at::Tensor forward(const at::Tensor& labels, Context& context) const;
  const Parameter* weight() const { return weight_; }

 private:
  const Parameter* weight_;
};

}  // namespace rtrain
