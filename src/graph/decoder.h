#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <vector>

#include "graph/context.h"
#include "ops/layout.h"

namespace rtrain {

// What a decoder remembers of the hypotheses of a search. They may differ in length.
class DecoderState {
 public:
  virtual ~DecoderState() = default;
  // Hypothesis i becomes the former hypothesis parents[i]; one may be repeated or left out. The hypotheses of one
  // source stay together, sources in order.
  virtual void select(const std::vector<int64_t>& parents) = 0;
};

// What a search sees of a model that predicts the next label. No gradients flow through it.
class Decoder {
 public:
  virtual ~Decoder() = default;

  virtual int64_t num_labels() const = 0;
  // One empty hypothesis for each of `sources` sequences. `memory` is the encoder's output, or null without one.
  virtual std::unique_ptr<DecoderState> start(int64_t sources, const Sequences* memory, Context& context) const = 0;
  // Appends sequence i of `labels` (int64, of any length from 0) to hypothesis i, all in one pass. Gives the hidden
  // state after each of these labels, [labels, features].
  virtual at::Tensor advance(const Sequences& labels, DecoderState& state, Context& context) const = 0;
  // From some rows of such hidden states to the logits [rows, num_labels] of the label that follows each.
  virtual at::Tensor logits(const at::Tensor& hidden, Context& context) const = 0;
};

}  // namespace rtrain
