#pragma once

#include <ATen/core/Tensor.h>

#include "ops/layout.h"
#include "ops/projection.h"

namespace rtrain::ops {

// The gates are in the order i, f, g, o.
struct LstmWeights {
  // From F features to 4H, with the bias if there is one, and from H to 4H. Neither has a low-rank term.
  Projection input;
  Projection recurrent;
};

// [rows, H], from a state of zeros. A direction of -1 reads each sequence from its end.
at::Tensor lstm(const Sequences& x, const LstmWeights& weights, int64_t direction);

// Both [rows, H]. `hidden` is the output and has the type of the input; `cell` is float32.
struct LstmState {
  at::Tensor hidden;
  at::Tensor cell;
};

// One frame x [rows, F] for each row of the state.
LstmState lstm_step(const at::Tensor& x, const LstmState& state, const LstmWeights& weights);

}  // namespace rtrain::ops
