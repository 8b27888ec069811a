#pragma once

#include <optional>

#include "graph/logits.h"
#include "graph/node.h"
#include "ops/activation.h"

namespace rtrain {

// A transducer's joint: activation(acoustic[t] + history[u]) * weight + bias. That is too large to be a value, so the
// node never runs. Losses and searches borrow it, and take its two inputs as their own.
class Joint : public Node {
 public:
  // The joint that the option `from` names.
  static const Joint& borrow(const Options& options, NodeBuilder& build);

  virtual const OutputLayer& output_layer() const = 0;
  virtual ops::Activation activation() const = 0;

  Outputs forward(const Inputs& inputs, Context& context) const final;

  // Whether a label uses up a frame. That is known once the graph is built.
  bool is_monotonic() const { return is_monotonic_.value_or(false); }

 private:
  // From the option `topology` of its users, which must agree.
  mutable std::optional<bool> is_monotonic_;
  mutable std::string topology_where_;
};

}  // namespace rtrain
