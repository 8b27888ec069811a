#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/mask.h"
#include "kernels/matrix.h"

namespace rtrain::kernels {

// One of q, k and v within a projection that is laid out head by head.
struct HeadRows {
  Floats values;
  int64_t row_stride;
  int64_t head_stride;

  Floats at(int64_t row, int64_t head) const { return values + (row * row_stride + head * head_stride); }
};

// The inputs and the result of attention, or their gradients.
struct AttentionRows {
  HeadRows q, k, v, result;
};

struct AttentionTask {
  int64_t heads;
  int64_t head_size;
  // The first row of each sequence, and the end of the last.
  std::span<const int64_t> query_offsets;
  std::span<const int64_t> key_offsets;
  bool causal;
  bool rotary;
  // Has a row for each query and head, and a column for each key of its sequence.
  Mask mask;
  // Each may be null. The table has an odd number of rows with distance 0 in the middle, and either the columns of one
  // head or those of all.
  Matrix positions;
  Matrix bias_u;
  Matrix bias_v;
};

void attend(const AttentionTask& task, const AttentionRows& rows);

// Computes the weights again and writes the gradients of q, k and v. With relative positions, it gives the gradients of
// the table, bias_u and bias_v, one after the other.
std::vector<float> attend_backward(const AttentionTask& task, const AttentionRows& rows,
                                   const AttentionRows& gradients);

// One query for each of `rows` hypotheses, whose key and value join a cache of [rows, capacity, heads * 2 * head_size].
struct AttentionStep {
  int64_t rows;
  int64_t heads;
  int64_t head_size;
  bool rotary;
  Floats cache;
  int64_t hypothesis_stride;
  int64_t position;
};

void attend_step(const AttentionStep& step, const AttentionRows& rows);

}  // namespace rtrain::kernels
