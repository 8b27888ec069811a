#pragma once

#include <cstdint>
#include <vector>

#include "kernels/matrix.h"

namespace rtrain::kernels {

// The rows in the order in which they are read: step by step, and within a step the longest sequence first. The
// sequences of a step are then the first ones of the step before.
struct LstmSchedule {
  std::vector<int64_t> rows;
  std::vector<int64_t> step_sizes;
  // From a row to the one that is read after it.
  int64_t direction;
};

// What the backward pass needs, by packed row.
struct LstmRecord {
  // [rows, 4H], after their sigmoid or tanh.
  Matrix gates;
  // [rows, H]
  Matrix cells;
  Matrix outputs;
};

// The recurrence over `inputs` [rows, 4H], the input's share of the gates. `weight` is [4H, H]. Without a
// backward pass, the gates and cells of the record may be null.
void lstm(const LstmSchedule& schedule, Matrix inputs, const float* weight, const LstmRecord& record);

// Also writes the output that each row started from to `previous_outputs`, for the gradient of the weight.
void lstm_backward(const LstmSchedule& schedule, const float* weight, const LstmRecord& record, Matrix output_gradient,
                   Matrix input_gradient, Matrix previous_outputs);

}  // namespace rtrain::kernels
