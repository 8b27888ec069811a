#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "config/options.h"
#include "graph/context.h"
#include "graph/module.h"
#include "nn/layers/attention.h"
#include "nn/layers/feed_forward.h"
#include "nn/layers/inherited.h"
#include "nn/layers/norm.h"
#include "ops/layout.h"

namespace rtrain {

// Self-attention, cross-attention if there is an encoder, and a feed-forward block, each with a norm in front.
class TransformerLayer final : public Module {
 public:
  struct Role {
    bool in_decoder = false;
    std::optional<int64_t> encoder_dim{};
  };

  // `parent` are the options of the encoder or decoder, with the keys layer, ff and norm.
  TransformerLayer(const Options& parent, const Inherited& inherited, const Role& role);

  // `encoder` is null without one. `queries` tells how many rows of x belong to each of its sequences.
  at::Tensor forward(const Sequences& x, const Sequences* encoder, const LayoutPtr& queries, Context& context) const;

  // What a search keeps of this layer.
  struct State {
    KeyValueCache cache{};
    Sequences encoder_keys_and_values{};
  };
  State start(const Sequences* encoder, Context& context) const;
  at::Tensor step(const at::Tensor& x, State& state, const LayoutPtr& queries, Context& context) const;

 private:
  at::Tensor after_self_attention(at::Tensor x, const CrossAttention::Memory& memory, Context& context) const;

  Dropout dropout_;
  const Norm* self_att_norm_;
  const SelfAttention* self_att_;
  const Norm* cross_att_norm_ = nullptr;
  const CrossAttention* cross_att_ = nullptr;
  const Norm* ff_norm_;
  const FeedForward* ff_;
};

}  // namespace rtrain
