#pragma once

#include "graph/context.h"
#include "graph/module.h"
#include "graph/node.h"
#include "ops/linear.h"

// Logits over a large vocabulary are the largest value of most models. Where a plan gives them to a single node that
// can compute them piece by piece, it hands over the hidden state and the output layer in their place.
namespace rtrain {

struct OutputLayer {
  const Module* module = nullptr;
  // [in, out], or [out, in] if transposed.
  const Parameter* weight = nullptr;
  bool transposed = false;
  // Null for none.
  const Parameter* bias = nullptr;

  ops::Projection projection(Context& context) const {
    return {context.weight(*weight), bias != nullptr ? bias->value : at::Tensor(), transposed};
  }
};

// A node whose own output is a linear map of a hidden state.
class LogitsSource {
 public:
  virtual ~LogitsSource() = default;
  virtual OutputLayer output_layer() const = 0;
  // As forward, but the first output is the hidden state.
  virtual Outputs forward_to_hidden(const Inputs& inputs, Context& context) const = 0;
};

// A node whose first input is logits.
class LogitsConsumer {
 public:
  virtual ~LogitsConsumer() = default;
  // As forward, but the first input is the hidden state.
  virtual Outputs forward_from_hidden(const Inputs& inputs, const OutputLayer& layer, Context& context) const = 0;
};

}  // namespace rtrain
