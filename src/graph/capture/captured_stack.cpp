#include "graph/capture/captured_stack.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/stack.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <bit>

#include "ops/transfer.h"

namespace rtrain {
namespace {

using ops::Tensors;

at::Tensor new_leaf(const at::Tensor& values, bool needs_gradient) {
  return values.detach().requires_grad_(needs_gradient);
}

// Fillers are zeros: what an earlier batch left there might not be finite.
void fill(const at::Tensor& buffer, const at::Tensor& values) {
  const int64_t rows = values.size(0);
  buffer.narrow(0, 0, rows).copy_(values);
  buffer.narrow(0, rows, buffer.size(0) - rows).zero_();
}

// The next replay overwrites the originals. Tensors of one type take only a few launches.
Tensors copies_of(const Tensors& tensors) { return tensors.empty() ? tensors : at::_foreach_mul(tensors, 1); }

}  // namespace

at::Tensor StaticBuffers::get(const std::string& name, const at::Tensor& like, int64_t rows) {
  const uint64_t capacity = std::bit_ceil(uint64_t(rows));
  at::Tensor& tensor = tensors_[{name, capacity}];
  if (!tensor.defined()) {
    Shape shape = like.sizes().vec();
    shape[0] = int64_t(capacity);
    tensor = like.new_empty(shape);
  }
  return tensor.narrow(0, 0, rows);
}

CapturedStack::CapturedStack(const Module& node, const Stack& stack, Bucket bucket, const Inputs& inputs,
                             const Context& context, const ops::GraphCapture& capture, StaticBuffers& buffers)
    : bucket_(std::move(bucket)), parameters_(node.all_parameters()), is_read_(context.turn.is_read) {
  // A packed matrix is a constant.
  std::erase_if(parameters_, [](const Parameter* parameter) { return !parameter->value.defined(); });
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& [values, layout] = inputs[i];
    const Bucket::Axis& axis = bucket_.axes[i];
    layouts_.push_back(Layout::make_filled(bucket_.filled(i, layout->lengths()), axis.longest, layout->device()));
    inputs_.push_back(buffers.get(fmt::format("input {}", i), values, axis.rows));
  }
  real_rows_ = buffers.get("real rows", inputs_[0].new_empty({1, 1}, at::kFloat), bucket_.axes[0].rows);
  load(inputs);

  // The real tensors belong to the step's own autograd graph, whose streams and hooks must stay out of a graph.
  Tensors leaves;
  at::Tensor result;
  const auto forward = [&] {
    leaves.clear();
    for (size_t i = 0; i < inputs.size(); ++i) {
      leaves.push_back(new_leaf(inputs_[i], inputs[i].values.requires_grad()));
    }
    for (const Parameter* parameter : parameters_) {
      leaves.push_back(new_leaf(parameter->value, parameter->value.requires_grad()));
    }
    result = run_forward(stack, leaves, context, buffers);
  };
  const auto backward = [&] { run_backward(std::exchange(result, {}), leaves, buffers); };
  const bool trains = std::ranges::any_of(inputs, [](const Sequences& x) { return x.values.requires_grad(); }) ||
                      std::ranges::any_of(parameters_, [](const Parameter* x) { return x->value.requires_grad(); });
  const std::vector<ops::Work> replays = trains ? capture({forward, backward}) : capture({forward});
  forward_ = replays.front();
  backward_ = trains ? replays.back() : nullptr;
  gradients_.resize(leaves.size());
}

void CapturedStack::load(const Inputs& inputs) {
  const at::NoGradGuard no_grad;
  for (size_t i = 0; i < inputs.size(); ++i) {
    layouts_[i]->change_lengths(bucket_.filled(i, inputs[i].layout->lengths()));
    fill(inputs_[i], inputs[i].values);
  }
  real_rows_.zero_().narrow(0, 0, inputs[0].layout->rows()).fill_(1);
}

// The very keys that the stack's own code would take, so that a graph changes no mask.
void CapturedStack::load_dropout_keys(Context& context) const {
  std::vector<int64_t> keys(dropout_keys_.numel());
  std::ranges::generate(keys, [&] { return int64_t(context.next_dropout_key().key); });
  if (!keys.empty()) {
    dropout_keys_.copy_(to_device(std::move(keys), dropout_keys_.device()));
  }
}

at::Tensor CapturedStack::run_forward(const Stack& stack, const Tensors& leaves, const Context& outer,
                                      StaticBuffers& buffers) {
  // The stack casts these anew, so the casts are captured too.
  Tensors weights(leaves.begin() + std::ssize(inputs_), leaves.end());
  const auto swap_weights = [&] {
    for (size_t i = 0; i < parameters_.size(); ++i) {
      if (!parameters_[i]->is_buffer) {
        std::swap(parameters_[i]->value, weights[i]);
        parameters_[i]->drop_copies();
      }
    }
  };
  swap_weights();
  const auto swap_back = c10::make_scope_exit(swap_weights);

  Inputs filled;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    filled.push_back({leaves[i], layouts_[i]});
  }
  Context context;
  context.training = outer.training;
  context.compute_type = outer.compute_type;
  context.real_rows = real_rows_;
  if (dropout_keys_.defined()) {
    context.dropout_key_table = {static_cast<const uint64_t*>(dropout_keys_.const_data_ptr()),
                                 size_t(dropout_keys_.numel())};
  }
  const Outputs outputs = stack(filled, context);
  if (!dropout_keys_.defined()) {
    dropout_keys_ = real_rows_.new_zeros({int64_t(context.dropout_keys_taken)}, at::kLong);
  }
  buffer_updates_ = std::move(context.buffer_updates);

  Tensors read;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (is_read_[i]) {
      read.push_back(outputs[i].values);
    }
  }
  at::Tensor result = at::stack(read, 1);
  result_ = buffers.get("result", result, result.size(0)).copy_(result.detach());
  return result;
}

void CapturedStack::run_backward(const at::Tensor& result, const Tensors& leaves, StaticBuffers& buffers) {
  result_gradient_ = buffers.get("result gradient", result_, result_.size(0));
  Tensors trained = leaves;
  std::erase_if(trained, [](const at::Tensor& leaf) { return !leaf.requires_grad(); });
  const Tensors found = !result.requires_grad()
                            ? Tensors(trained.size())
                            : torch::autograd::grad({result}, trained, {result_gradient_}, /*retain_graph=*/false,
                                                    /*create_graph=*/false, /*allow_unused=*/true);
  gradients_.assign(leaves.size(), {});
  Tensors targets, sources;
  for (size_t i = 0, next = 0; i < leaves.size(); ++i) {
    const at::Tensor gradient = leaves[i].requires_grad() ? found[next++] : at::Tensor();
    if (!gradient.defined()) {
      continue;
    }
    const std::string name = fmt::format("gradient {}", i);
    if (i < inputs_.size()) {
      gradients_[i] = buffers.get(name, gradient, gradient.size(0)).copy_(gradient);
    } else {
      gradients_[i] = buffers.get(name, gradient.unsqueeze(0), 1).squeeze(0);
      targets.push_back(gradients_[i]);
      sources.push_back(gradient.contiguous());
    }
  }
  if (!targets.empty()) {
    at::_foreach_copy_(targets, sources);
  }
}

Outputs CapturedStack::replay(const Inputs& inputs, Context& context) {
  load(inputs);
  load_dropout_keys(context);
  Tensors trained(gradients_.size());
  std::vector<int64_t> input_rows;
  for (size_t i = 0; i < trained.size(); ++i) {
    if (i < inputs.size()) {
      input_rows.push_back(inputs[i].layout->rows());
    }
    if (gradients_[i].defined()) {
      trained[i] = i < inputs.size() ? inputs[i].values : parameters_[i - inputs.size()]->value;
    }
  }
  const at::Tensor result = ops::differentiable(trained, [&]() -> ops::ForwardResult {
    forward_();
    return {result_.narrow(0, 0, input_rows[0]).clone(),
            {},
            [this, input_rows](const at::Tensor& gradient, const Tensors&) {
              return replay_backward(gradient, input_rows);
            }};
  });

  Tensors targets;
  for (const Context::BufferUpdate& update : buffer_updates_) {
    targets.push_back(update.target);
  }
  targets = copies_of(targets);
  for (size_t i = 0; i < targets.size(); ++i) {
    context.buffer_updates.push_back({buffer_updates_[i].buffer, targets[i], buffer_updates_[i].momentum});
  }

  const Tensors read = result.unbind(1);
  Outputs outputs;
  auto next = read.begin();
  for (const bool is_read : is_read_) {
    outputs.push_back(inputs[0].with_values(is_read ? (next++)->contiguous() : at::Tensor()));
  }
  return outputs;
}

Tensors CapturedStack::replay_backward(const at::Tensor& gradient, const std::vector<int64_t>& input_rows) const {
  fill(result_gradient_, gradient);
  backward_();
  Tensors gradients(gradients_.size()), of_parameters;
  for (size_t i = 0; i < gradients_.size(); ++i) {
    if (gradients_[i].defined() && i < input_rows.size()) {
      gradients[i] = gradients_[i].narrow(0, 0, input_rows[i]).clone();
    } else if (gradients_[i].defined()) {
      of_parameters.push_back(gradients_[i]);
    }
  }
  of_parameters = copies_of(of_parameters);
  for (size_t i = input_rows.size(), next = 0; i < gradients_.size(); ++i) {
    if (gradients_[i].defined()) {
      gradients[i] = std::move(of_parameters[next++]);
    }
  }
  return gradients;
}

}  // namespace rtrain
