#pragma once

#include <ATen/core/Tensor.h>

#include "ops/activation.h"
#include "ops/transducer_lattice.h"

// The scores of a transducer's pairs, as float32 [pairs, 2] with gradients.
namespace rtrain::ops {

// What the two sides of a joint give.
struct JointInputs {
  // [frames, features]
  at::Tensor acoustic;
  // [labels + sequences, features]: a row for each position of each target.
  at::Tensor history;
  // int64 [labels]. A label that is the blank or no class is an Error on the CPU, and a device-side assertion
  // elsewhere.
  at::Tensor labels;
  int64_t blank;
};

// Of the logits activation(acoustic + history) * weight + bias, which are computed a few pairs at a time, in the
// backward pass again. The weight [features, classes] has the type of the inputs; the bias may be undefined.
at::Tensor joint_scores(const JointInputs& inputs, Activation activation, const at::Tensor& weight,
                        const at::Tensor& bias, const Bands& bands);

// Of the logits acoustic + history, whose normalizers are one matrix product. The bands must be whole.
at::Tensor additive_scores(const JointInputs& inputs, const Bands& bands);

}  // namespace rtrain::ops
