#include "ops/lstm.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <numeric>

#include "kernels/lstm.h"
#include "ops/differentiable.h"
#include "ops/linear.h"
#include "ops/paths.h"
#include "ops/product.h"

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

at::Tensor input_gates(const at::Tensor& x, const LstmWeights& weights) {
  return linear(x, {.weight = weights.input, .bias = weights.bias, .transposed = true});
}

LstmState plain_step(const at::Tensor& from_input, const LstmState& state, const at::Tensor& recurrent) {
  const std::vector<at::Tensor> gates =
      widened(linear(state.hidden, {.weight = recurrent, .transposed = true}, {from_input})).chunk(4, 1);
  const at::Tensor cell = gates[1].sigmoid() * state.cell + gates[0].sigmoid() * gates[2].tanh();
  return {(gates[3].sigmoid() * cell.tanh()).to(from_input.scalar_type()), cell};
}

at::Tensor plain_lstm(const Sequences& x, const LstmWeights& weights, int64_t direction) {
  const int64_t size = weights.recurrent.size(1);
  if (x.layout->rows() == 0) {
    return input_gates(x.values, weights).narrow(1, 0, size);
  }
  const kernels::LstmSchedule schedule = schedule_of(*x.layout, direction);
  const at::Tensor& rows =
      x.layout->index(direction > 0 ? "lstm_rows" : "lstm_rows_reversed", [&] { return schedule.rows; });
  const at::Tensor zeros = x.values.new_zeros({x.layout->size(), size});
  LstmState state{zeros, widened(zeros)};
  std::vector<at::Tensor> outputs;
  for (const at::Tensor& gates : input_gates(x.values.index_select(0, rows), weights).split(schedule.step_sizes)) {
    const int64_t active = gates.size(0);
    state = plain_step(gates, {state.hidden.narrow(0, 0, active), state.cell.narrow(0, 0, active)}, weights.recurrent);
    outputs.push_back(state.hidden);
  }
  return x.values.new_empty({x.layout->rows(), size}).index_copy_(0, rows, at::cat(outputs));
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
  return differentiable({inputs, recurrent}, [&]() -> Forward {
    const at::Tensor weight = widened(recurrent).contiguous();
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
  return fast_recurrence(input_gates(x.values, weights), weights.recurrent, schedule_of(*x.layout, direction));
}

LstmState lstm_step(const at::Tensor& x, const LstmState& state, const LstmWeights& weights) {
  return plain_step(input_gates(x, weights), state, weights.recurrent);
}

}  // namespace rtrain::ops
