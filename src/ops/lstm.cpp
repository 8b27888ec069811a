#include "ops/lstm.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <numeric>

#include "ops/linear.h"
#include "ops/paths.h"

namespace rtrain::ops {
namespace {

// The rows in the order in which they are read: step by step, and within a step the longest sequence first. The
// sequences of a step are then the first ones of the step before.
struct Schedule {
  std::vector<int64_t> rows;
  std::vector<int64_t> step_sizes;
};

Schedule schedule_of(const Layout& layout, int64_t direction) {
  const Lengths& lengths = layout.lengths();
  std::vector<int64_t> order(lengths.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return lengths[i]; });

  Schedule schedule;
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
  const std::vector<at::Tensor> gates = widened(from_input.addmm(state.hidden, recurrent.t())).chunk(4, 1);
  const at::Tensor cell = gates[1].sigmoid() * state.cell + gates[0].sigmoid() * gates[2].tanh();
  return {(gates[3].sigmoid() * cell.tanh()).to(from_input.scalar_type()), cell};
}

at::Tensor plain_lstm(const Sequences& x, const LstmWeights& weights, int64_t direction) {
  const int64_t size = weights.recurrent.size(1);
  if (x.layout->rows() == 0) {
    return input_gates(x.values, weights).narrow(1, 0, size);
  }
  const Schedule schedule = schedule_of(*x.layout, direction);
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

}  // namespace

at::Tensor lstm(const Sequences& x, const LstmWeights& weights, int64_t direction) {
  return plain_lstm(x, weights, direction);
}

LstmState lstm_step(const at::Tensor& x, const LstmState& state, const LstmWeights& weights) {
  return plain_step(input_gates(x, weights), state, weights.recurrent);
}

}  // namespace rtrain::ops
