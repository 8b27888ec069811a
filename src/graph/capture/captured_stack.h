#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "graph/capture/buckets.h"
#include "graph/capture/stack_graphs.h"
#include "ops/differentiable.h"

namespace rtrain {

// A graph reads and writes fixed addresses, so its inputs and outputs are copied through these tensors. Buckets of
// about the same size share them.
class StaticBuffers {
 public:
  // The same memory for the same name and shape.
  at::Tensor get(const std::string& name, const at::Tensor& like, int64_t rows);

 private:
  std::map<std::pair<std::string, uint64_t>, at::Tensor> tensors_;
};

// The forward and backward pass of a stack on one bucket.
class CapturedStack {
 public:
  // `inputs` and `context` are those of a batch of this bucket.
  CapturedStack(const Module& node, const Stack& stack, Bucket bucket, const Inputs& inputs, const Context& context,
                const ops::GraphCapture& capture, StaticBuffers& buffers);
  CapturedStack(const CapturedStack&) = delete;
  CapturedStack& operator=(const CapturedStack&) = delete;

  // The backward pass must come before the node's next replay, or not at all.
  Outputs replay(const Inputs& inputs, Context& context);

 private:
  void load(const Inputs& inputs);
  void load_dropout_keys(Context& context) const;
  at::Tensor run_forward(const Stack& stack, const ops::Tensors& leaves, const Context& outer, StaticBuffers& buffers);
  void run_backward(const at::Tensor& result, const ops::Tensors& leaves, StaticBuffers& buffers);
  ops::Tensors replay_backward(const at::Tensor& gradient, const std::vector<int64_t>& input_rows) const;

  Bucket bucket_;
  std::vector<Parameter*> parameters_;
  // For each output of the node.
  std::vector<bool> is_read_;
  std::vector<std::shared_ptr<Layout>> layouts_;

  ops::Tensors inputs_;
  at::Tensor real_rows_;
  // One for each dropout of the stack; undefined until the warm-up has counted them.
  at::Tensor dropout_keys_;
  // [rows, outputs that are read, features]
  at::Tensor result_, result_gradient_;
  // Of the inputs and then the parameters; undefined where none arrives.
  ops::Tensors gradients_;
  std::vector<Context::BufferUpdate> buffer_updates_;
  ops::Work forward_, backward_;
};

}  // namespace rtrain
