#include "ops/lstm.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/lstm.h>

#include <algorithm>
#include <numeric>

#include "kernels/cpu/lstm.h"
#include "ops/differentiable.h"
#include "ops/linear.h"
#include "ops/paths.h"
#include "ops/product.h"
#include "ops/transfer.h"

namespace rtrain::ops {
namespace {

kernels::LstmSchedule schedule_of(const Layout& layout, int64_t direction) {
  const Lengths& lengths = layout.lengths();
  std::vector<int64_t> order(lengths.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return lengths[i]; });

  kernels::LstmSchedule schedule{{}, {}, direction};
  for (int64_t step = 0; step < layout.max_length(); ++step) {
    std::erase_if(order, [&](int64_t i) { return lengths[i] <= step; });
    for (const int64_t i : order) {
      schedule.rows.push_back(layout.offsets()[i] + (direction > 0 ? step : lengths[i] - 1 - step));
    }
    schedule.step_sizes.push_back(std::ssize(order));
  }
  return schedule;
}

// In ATen's order, with its second bias, and as views of one block, which saves cuDNN a copy and a warning.
Tensors joined_weights(const LstmWeights& weights, at::ScalarType type) {
  const at::Tensor input = weights.input.merged_matrix(type).t();
  const at::Tensor recurrent = weights.recurrent.merged_matrix(type).t();
  const at::Tensor zeros = input.new_zeros({input.size(0)});
  const at::Tensor bias = weights.input.bias.defined() ? weights.input.bias.to(type) : zeros;
  const Tensors parts = at::cat({input.flatten(), recurrent.flatten(), bias, zeros})
                            .split({input.numel(), recurrent.numel(), bias.numel(), zeros.numel()});
  return {parts[0].view_as(input), parts[1].view_as(recurrent), parts[2], parts[3]};
}

at::Tensor plain_lstm(const Sequences& x, const LstmWeights& weights, int64_t direction) {
  const int64_t size = weights.recurrent.in_size();
  if (x.layout->rows() == 0) {
    return linear(x.values, weights.input).narrow(1, 0, size);
  }
  const kernels::LstmSchedule schedule = schedule_of(*x.layout, direction);
  const at::Tensor& rows =
      x.layout->index(direction > 0 ? "lstm rows" : "lstm rows, reversed",
                      [direction](const Layout& layout) { return schedule_of(layout, direction).rows; });
  const at::Tensor zeros = x.values.new_zeros({1, schedule.step_sizes.front(), size});
  const at::Tensor outputs =
      std::get<0>(at::lstm(x.values.index_select(0, rows), to_tensor(Array::of(schedule.step_sizes)), {zeros, zeros},
                           joined_weights(weights, x.values.scalar_type()),
                           /*has_biases=*/true, /*num_layers=*/1, /*dropout=*/0, /*train=*/at::GradMode::is_enabled(),
                           /*bidirectional=*/false));
  return outputs.new_empty(outputs.sizes()).index_copy_(0, rows, outputs);
}

at::Tensor fast_recurrence(const at::Tensor& inputs, const at::Tensor& recurrent,
                           const kernels::LstmSchedule& schedule) {
  const auto backward = [schedule](const at::Tensor& gradient, const Tensors& saved) -> Tensors {
    const auto& [weight, gates, cells, outputs] = unpack<4>(saved);
    const at::Tensor input_gradient = gates.new_empty(gates.sizes());
    const at::Tensor previous = outputs.new_empty(outputs.sizes());
    kernels::lstm_backward(schedule, weight.const_data_ptr<float>(),
                           {matrix_of(gates), matrix_of(cells), matrix_of(outputs)}, matrix_of(gradient),
                           matrix_of(input_gradient), matrix_of(previous));
    return {input_gradient, product(input_gradient.t(), previous)};
  };
  const bool recorded = needs_gradient({inputs, recurrent});
  return differentiable({inputs, recurrent}, [&]() -> ForwardResult {
    const at::Tensor weight = at_least_float32(recurrent).contiguous();
    const at::Tensor outputs = inputs.new_empty({inputs.size(0), weight.size(1)});
    const at::Tensor gates = recorded ? inputs.new_empty(inputs.sizes()) : at::Tensor();
    const at::Tensor cells = recorded ? inputs.new_empty(outputs.sizes(), at::kFloat) : at::Tensor();
    kernels::lstm(schedule, matrix_of(inputs), weight.const_data_ptr<float>(),
                  {matrix_of(gates), matrix_of(cells), matrix_of(outputs)});
    return {outputs, {weight, gates, cells, outputs}, backward};
  });
}

}  // namespace

at::Tensor lstm(const Sequences& x, const LstmWeights& weights, int64_t direction) {
  TORCH_CHECK(x.values.size(0) == x.layout->rows(), "an LSTM got values that do not match their layout");
  if (!takes_fast_path(x.values)) {
    return plain_lstm(x, weights, direction);
  }
  return fast_recurrence(linear(x.values, weights.input), weights.recurrent.merged_matrix(x.values.scalar_type()).t(),
                         schedule_of(*x.layout, direction));
}

LstmState lstm_step(const at::Tensor& x, const LstmState& state, const LstmWeights& weights) {
  const Tensors gates =
      at_least_float32(linear(state.hidden, weights.recurrent, {linear(x, weights.input)})).chunk(4, 1);
  const at::Tensor cell = gates[1].sigmoid() * state.cell + gates[0].sigmoid() * gates[2].tanh();
  return {(gates[3].sigmoid() * cell.tanh()).to(x.scalar_type()), cell};
}

}  // namespace rtrain::ops
