#pragma once

#include "ops/differentiable.h"

// Gradient checkpointing (Chen et al., 2016).
namespace rtrain::ops {

using TensorFunction = std::function<Tensors(const Tensors& inputs)>;

// first(inputs), of which only the inputs are kept. The backward pass calls `again`, which must compute the same.
// Gradients also flow to the parameters that the functions read.
Tensors recomputed(const Tensors& inputs, const TensorFunction& first, const TensorFunction& again);

// Whether this thread is in the backward pass of such a call. A parameter's hooks then see only a part of its gradient,
// and see the whole later.
bool is_recomputing();

}  // namespace rtrain::ops
