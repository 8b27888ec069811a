#include "graph/capture/stack_graphs.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/constant_pad_nd.h>
#include <c10/util/ScopeExit.h>

#include "base/log.h"
#include "graph/capture/captured_stack.h"

namespace rtrain {
namespace {

at::Tensor with_zero_rows(const at::Tensor& x, int64_t rows) {
  return at::constant_pad_nd(x, {0, 0, 0, rows - x.size(0)});
}

// What a graph would compute, dropout masks included, by the stack's own code.
Outputs run_filled(const Stack& stack, const Bucket& bucket, const Inputs& inputs, Context& context) {
  Inputs filled;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& [values, layout] = inputs[i];
    filled.push_back(
        {with_zero_rows(values, bucket.axes[i].rows),
         Layout::make_filled(bucket.filled(i, layout->lengths()), bucket.axes[i].longest, layout->device())});
  }
  const int64_t rows = inputs[0].layout->rows();
  context.real_rows = with_zero_rows(inputs[0].values.new_ones({rows, 1}, at::kFloat), bucket.axes[0].rows);
  const auto all_real_again = c10::make_scope_exit([&] { context.real_rows.reset(); });
  Outputs outputs = stack(filled, context);
  for (Sequences& output : outputs) {
    output = inputs[0].with_values(output.values.narrow(0, 0, rows));
  }
  return outputs;
}

}  // namespace

class StackGraphs::OfNode {
 public:
  OfNode(ops::GraphCapture capture, int64_t most_buckets) : capture_(std::move(capture)), most_buckets_(most_buckets) {}

  // Null for a bucket that may be rare, and for one beyond the limit.
  CapturedStack* graph_for(const Module& node, const Stack& stack, const Bucket& bucket, const Inputs& inputs,
                           const Context& context) {
    if (++visits_[bucket] == 2 && std::ssize(graphs_) < most_buckets_) {
      try {
        graphs_.try_emplace(bucket, node, stack, bucket, inputs, context, capture_, buffers_);
      } catch (const c10::OutOfMemoryError&) {
        log::warning("the graphs of {} do not fit into memory, so it goes on without any", node.path());
        give_up();
        return nullptr;
      } catch (...) {
        give_up();
        throw;
      }
      if (std::ssize(graphs_) == most_buckets_) {
        log::info("{} has graphs for {} buckets, as many as cuda.max_graphs allows; others run without", node.path(),
                  most_buckets_);
      }
    }
    const auto found = graphs_.find(bucket);
    return found == graphs_.end() ? nullptr : &found->second;
  }

 private:
  // After a failed capture no graph of its pool may run, and the pool is freed only as a whole.
  void give_up() { *this = OfNode(nullptr, 0); }

  ops::GraphCapture capture_;
  int64_t most_buckets_;
  StaticBuffers buffers_;
  std::map<Bucket, int64_t> visits_;
  std::map<Bucket, CapturedStack> graphs_;
};

StackGraphs::StackGraphs(std::function<ops::GraphCapture()> make_capture, int64_t most_buckets)
    : make_capture_(std::move(make_capture)), most_buckets_(most_buckets) {}

StackGraphs::~StackGraphs() = default;

Outputs StackGraphs::run(const Module& node, const Stack& stack, const Inputs& inputs, Context& context) {
  std::vector<Lengths> axes;
  for (const Sequences& input : inputs) {
    axes.push_back(input.layout->lengths());
  }
  const std::optional<Bucket> bucket = Bucket::around(axes);
  if (!bucket) {
    return stack(inputs, context);
  }
  // An observer wants to see each module run.
  if (context.observer == nullptr) {
    std::unique_ptr<OfNode>& graphs = nodes_[&node];
    if (!graphs) {
      graphs = std::make_unique<OfNode>(make_capture_(), most_buckets_);
    }
    if (CapturedStack* graph = graphs->graph_for(node, stack, *bucket, inputs, context)) {
      return graph->replay(inputs, context);
    }
  }
  return run_filled(stack, *bucket, inputs, context);
}

Outputs run_stack(const Module& node, const Stack& stack, const Inputs& inputs, Context& context) {
  // Without the node's own output its last layers get no gradient, but a graph would give them zeros.
  const bool suits = context.graphs != nullptr && context.training && at::GradMode::is_enabled() &&
                     context.turn.node == &node && context.turn.is_read[0];
  return suits ? context.graphs->run(node, stack, inputs, context) : stack(inputs, context);
}

}  // namespace rtrain
