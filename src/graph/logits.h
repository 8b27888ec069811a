#pragma once

#include "graph/context.h"
#include "graph/module.h"
#include "graph/node.h"
#include "ops/projection.h"

// Logits over a large vocabulary are the largest value of most models. Where a plan gives them to a single node that
// can compute them piece by piece, it hands over the hidden state and the output layer in their place.
namespace rtrain {

// The module that maps a hidden state to logits.
class OutputLayer : public Module {
 public:
  using Module::Module;
  virtual ops::Projection projection(const Context& context) const = 0;
};

// A node whose own output is a linear map of a hidden state.
class LogitsSource {
 public:
  virtual ~LogitsSource() = default;
  virtual const OutputLayer& output_layer() const = 0;
  // As forward, but the first output is the hidden state.
  virtual Outputs forward_to_hidden(const Inputs& inputs, Context& context) const = 0;
};

// A node (with the result Outputs) or a loss (with LossValue) whose first input is logits.
template <typename Result>
class LogitsConsumer {
 public:
  virtual ~LogitsConsumer() = default;
  // As forward, but the first input is the hidden state.
  virtual Result forward_from_hidden(const Inputs& inputs, const OutputLayer& layer, Context& context) const = 0;
};

}  // namespace rtrain
