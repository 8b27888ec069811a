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
#include "nn/layers/residual_stream.h"
#include "ops/kv_cache.h"
#include "ops/layout.h"

namespace rtrain {

// Self-attention, cross-attention if there is an encoder, and a feed-forward block, each with a residual connection
// and a norm.
class TransformerLayer final : public Module {
 public:
  struct Role {
    bool in_decoder = false;
    std::optional<int64_t> encoder_dim{};
    // Whether each norm is applied to its block's input, or to the sum after it.
    bool norm_first = true;
    // The stack's first layer; null for that layer itself.
    const TransformerLayer* first = nullptr;
    // Its place in the stack, which the options under `layer` see as the variable layer_index.
    int64_t index = 0;
  };

  // `parent` are the options of the encoder or decoder, with the keys layer, ff and norm.
  TransformerLayer(const Options& parent, const Inherited& inherited, const Role& role);

  // The norm that this layer applies to its input, or null.
  const Norm* input_norm() const { return norm_first_ ? self_att_norm_ : nullptr; }

  // `encoder` is null without one. `queries` tells how many rows of x belong to each of its sequences. `next_norm` is
  // the norm that will be applied to this layer's output, or null.
  void forward(ResidualStream& x, const LayoutPtr& layout, const Sequences* encoder, const LayoutPtr& queries,
               const Norm* next_norm, Context& context) const;

  // What a search keeps of this layer.
  struct Caches {
    ops::KvCache self_att{};
    ops::KvCache cross_att{};
  };
  Caches start(const Sequences* encoder, Context& context) const;
  // x has the new frames of each hypothesis. `cross_lookup` is not read without an encoder.
  void advance(ResidualStream& x, Caches& caches, const ops::CacheLookup& self_lookup,
               const ops::CacheLookup& cross_lookup, const Norm* next_norm, Context& context) const;

 private:
  // Each callable takes a block's input and its Residual.
  template <typename SelfAttend, typename CrossAttend>
  void run_blocks(ResidualStream& x, const SelfAttend& self_attend, const CrossAttend& cross_attend,
                  const Norm* next_norm, Context& context) const;

  bool norm_first_;
  Dropout dropout_;
  const Norm* self_att_norm_;
  const SelfAttention* self_att_;
  const Norm* cross_att_norm_ = nullptr;
  const CrossAttention* cross_att_ = nullptr;
  const Norm* ff_norm_;
  const FeedForward* ff_;
};

}  // namespace rtrain
