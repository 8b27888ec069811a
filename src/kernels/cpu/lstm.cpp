#include "kernels/cpu/lstm.h"

#include <algorithm>
#include <span>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/product.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/vector_math.h"

namespace rtrain::kernels {
namespace {

constexpr int64_t kGates = 4;
constexpr int64_t kGroupSize = kWidestStrip;

// Threads share a step by groups of hidden units, so that each keeps its part of the weight in its own cache.
struct Group {
  int64_t first;
  int64_t size;
};

template <typename Body>
void for_each_group(int64_t units, const Body& body) {
  parallel_for(ceil_div(units, kGroupSize), rows_per_task(kGroupSize * units),
               [&](int64_t begin, int64_t end, auto lanes) {
                 for (int64_t first = begin * kGroupSize; first < end * kGroupSize; first += kGroupSize) {
                   body(Group{first, std::min(kGroupSize, units - first)}, lanes);
                 }
               });
}

// Floats for each sequence of a step, zeros at first, with rows that are whole groups long.
class StepBuffer {
 public:
  StepBuffer(const LstmSchedule& schedule, int64_t columns)
      : stride_(round_up(columns, kGroupSize)), data_(scratch_.reserve(schedule.step_sizes[0] * stride_)) {}

  float* operator[](int64_t sequence) const { return data_ + sequence * stride_; }
  int64_t stride() const { return stride_; }
  Factor factor() const { return {data_, stride_}; }

 private:
  Scratch scratch_;
  int64_t stride_;
  float* data_;
};

// Packs matrices of `depth` rows with a column for each unit.
class PackedWeights {
 public:
  PackedWeights(std::span<const Factor> matrices, int64_t depth, int64_t units)
      : groups_(ceil_div(units, kGroupSize)), strips_(matrices.size() * groups_) {
    float* buffer = scratch_.reserve(std::ssize(strips_) * depth * kGroupSize);
    for_each_group(units, [&](Group group, auto /*lanes*/) {
      for (int64_t matrix = 0; matrix < std::ssize(matrices); ++matrix) {
        const int64_t place = place_of(matrix, group);
        strips_[place] =
            pack(matrices[matrix].from(0, group.first), depth, group.size, buffer + place * depth * kGroupSize);
      }
    });
  }

  Strips at(int64_t matrix, Group group) const { return strips_[place_of(matrix, group)]; }

 private:
  int64_t place_of(int64_t matrix, Group group) const { return matrix * groups_ + group.first / kGroupSize; }

  Scratch scratch_;
  int64_t groups_;
  std::vector<Strips> strips_;
};

// One row, for the units of a group. `recurrent` has kGroupSize floats for each gate.
template <typename Lanes, typename V = typename Lanes::Vector>
void advance(const LstmRecord& record, int64_t row, Group group, Floats inputs, const float* recurrent, float* cells,
             float* hidden, Lanes lanes) {
  const int64_t units = record.outputs.columns;
  for_each_vector(
      group.size,
      [&](int64_t i, auto n) {
        const int64_t unit = group.first + i;
        V gates[kGates];
        for (int gate = 0; gate < kGates; ++gate) {
          const V sum = load(inputs + (gate * units + unit), n) + load(recurrent + gate * kGroupSize + i, lanes);
          gates[gate] = gate == 2 ? tanh(sum) : sigmoid(sum);
        }
        const V cell = gates[1] * load(cells + unit, lanes) + gates[0] * gates[2];
        const V output = gates[3] * tanh(cell);
        store(cells + unit, cell);
        store(hidden + unit, output);
        store(record.outputs[row] + unit, output, n);
        if (record.gates) {
          store(record.cells[row] + unit, cell, n);
          for (int gate = 0; gate < kGates; ++gate) {
            store(record.gates[row] + (gate * units + unit), gates[gate], n);
          }
        }
      },
      lanes);
}

// Everything that the backward pass reads and writes for one row.
struct RowGradients {
  // Null in the first step.
  Floats previous_cell;
  Floats from_output;
  // The gradients that later steps send to this step's output and cell. The cell's is updated for the step before.
  const float* from_hidden;
  float* from_cell;
  // The gradient of the gates, for the caller and for the step before.
  Floats to_input;
  float* to_step;
};

template <typename Lanes, typename V = typename Lanes::Vector>
void retreat(const LstmRecord& record, int64_t row, Group group, const RowGradients& flow, Lanes lanes) {
  const int64_t units = record.outputs.columns;
  for_each_vector(
      group.size,
      [&](int64_t i, auto n) {
        const int64_t unit = group.first + i;
        const auto gate = [&](int64_t index) { return load(record.gates[row] + (index * units + unit), n); };
        const V input = gate(0);
        const V forget = gate(1);
        const V candidate = gate(2);
        const V output = gate(3);
        const V squashed = tanh(load(record.cells[row] + unit, n));
        const V previous = flow.previous_cell ? load(flow.previous_cell + unit, n) : V{};

        const V hidden_gradient = load(flow.from_output + unit, n) + load(flow.from_hidden + unit, lanes);
        const V cell_gradient =
            load(flow.from_cell + unit, lanes) + hidden_gradient * output * (1.0F - squashed * squashed);
        store(flow.from_cell + unit, cell_gradient * forget);
        const V gradients[kGates] = {cell_gradient * candidate * input * (1.0F - input),
                                     cell_gradient * previous * forget * (1.0F - forget),
                                     cell_gradient * input * (1.0F - candidate * candidate),
                                     hidden_gradient * squashed * output * (1.0F - output)};
        for (int index = 0; index < kGates; ++index) {
          store(flow.to_input + (index * units + unit), gradients[index], n);
          store(flow.to_step + index * units + unit, gradients[index], n);
        }
      },
      lanes);
}

}  // namespace

void lstm(const LstmSchedule& schedule, Matrix inputs, const float* weight, const LstmRecord& record) {
  const int64_t units = record.outputs.columns;
  const Factor by_unit = Factor{weight, units}.transposed();
  const Factor gate_weights[] = {by_unit, by_unit.from(0, units), by_unit.from(0, 2 * units),
                                 by_unit.from(0, 3 * units)};
  const PackedWeights weights(gate_weights, units, units);
  const StepBuffer recurrent(schedule, kGates * round_up(units, kGroupSize));
  const StepBuffer cells(schedule, units);
  const StepBuffer hidden[] = {{schedule, units}, {schedule, units}};

  const int64_t* rows = schedule.rows.data();
  for (int64_t step = 0; step < std::ssize(schedule.step_sizes); ++step) {
    const int64_t active = schedule.step_sizes[step];
    for_each_group(units, [&](Group group, auto lanes) {
      const int64_t place = kGates * group.first;
      for (int64_t gate = 0; gate < kGates && step > 0; ++gate) {
        multiply_small(hidden[(step + 1) % 2].factor(), weights.at(gate, group),
                       {active, group.size, units, recurrent[0] + place + gate * kGroupSize, recurrent.stride()});
      }
      for (int64_t i = 0; i < active; ++i) {
        advance(record, rows[i], group, inputs[rows[i]], recurrent[i] + place, cells[i], hidden[step % 2][i], lanes);
      }
    });
    rows += active;
  }
}

void lstm_backward(const LstmSchedule& schedule, const float* weight, const LstmRecord& record, Matrix output_gradient,
                   Matrix input_gradient, Matrix previous_outputs) {
  const int64_t units = record.outputs.columns;
  const Factor all_gates[] = {{weight, units}};
  const PackedWeights weights(all_gates, kGates * units, units);
  const StepBuffer hidden(schedule, units);
  const StepBuffer cells(schedule, units);
  const StepBuffer gates[] = {{schedule, kGates * units}, {schedule, kGates * units}};

  const int64_t* rows = schedule.rows.data() + schedule.rows.size();
  int64_t later = 0;
  for (int64_t step = std::ssize(schedule.step_sizes) - 1; step >= 0; --step) {
    const int64_t active = schedule.step_sizes[step];
    rows -= active;
    for_each_group(units, [&](Group group, auto lanes) {
      multiply_small(gates[(step + 1) % 2].factor(), weights.at(0, group),
                     {later, group.size, kGates * units, hidden[0] + group.first, hidden.stride()});
      for (int64_t i = 0; i < active; ++i) {
        const int64_t row = rows[i];
        const int64_t before = row - schedule.direction;
        retreat(record, row, group,
                {step > 0 ? record.cells[before] : Floats(), output_gradient[row], hidden[i], cells[i],
                 input_gradient[row], gates[step % 2][i]},
                lanes);
        for_each_vector(group.size, [&](int64_t j, auto n) {
          const int64_t unit = group.first + j;
          store(previous_outputs[row] + unit, step > 0 ? load(record.outputs[before] + unit, n) : Vec{}, n);
        });
      }
    });
    later = active;
  }
}

}  // namespace rtrain::kernels
