#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

#include "graph/context.h"
#include "ops/layout.h"

namespace rtrain {

// What a decoder remembers of the hypotheses of a search, one row each.
class DecoderState {
 public:
  virtual ~DecoderState() = default;
  // Row i becomes the former row rows[i]; rows may repeat or go. The rows of one source stay together, sources in
  // order.
  virtual void select(const std::vector<int64_t>& rows) = 0;
};

// What a search sees of a model that predicts the next label.
class Decoder {
 public:
  virtual ~Decoder() = default;

  virtual int64_t num_labels() const = 0;
  // One empty hypothesis for each of `sources` sequences. `memory` is the encoder's output, or null without one.
  virtual std::unique_ptr<DecoderState> start(int64_t sources, const Sequences* memory, Context& context) const = 0;
  // Appends labels (int64 [rows]) to the hypotheses, and gives the logits [rows, num_labels] of what follows.
  virtual at::Tensor step(const at::Tensor& labels, DecoderState& state, Context& context) const = 0;
};

}  // namespace rtrain
