#pragma once

#include <functional>
#include <map>
#include <memory>

#include "graph/node.h"
#include "ops/graph_capture.h"

// The layers of an encoder or decoder launch nearly all kernels of a step, and keep the lengths of their input. They
// alone are captured, forward and backward. Input layers, losses and the update run as always, so accumulation,
// schedules and evaluation need no care.
namespace rtrain {

// Takes and gives floats [rows, features]; all outputs have one shape, and the layout of the first input. It may read
// the node's parameters but not the device, and must take whatever depends on single lengths from Layout::index.
using Stack = std::function<Outputs(const Inputs& inputs, Context& context)>;

class StackGraphs {
 public:
  // Each node gets a GraphCapture of its own, and keeps graphs for at most `most_buckets` buckets.
  StackGraphs(std::function<ops::GraphCapture()> make_capture, int64_t most_buckets);
  ~StackGraphs();

  // Fills the inputs up to their bucket. From a bucket's second time on, replays its graph in place of `stack`;
  // outputs that nothing reads then have no values.
  Outputs run(const Module& node, const Stack& stack, const Inputs& inputs, Context& context);

 private:
  class OfNode;

  std::function<ops::GraphCapture()> make_capture_;
  int64_t most_buckets_;
  std::map<const Module*, std::unique_ptr<OfNode>> nodes_;
};

// stack(inputs, context), through the context's graphs where that is the node's own turn in a training step.
Outputs run_stack(const Module& node, const Stack& stack, const Inputs& inputs, Context& context);

}  // namespace rtrain
