#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "ops/activation.h"
#include "ops/dropout.h"
#include "ops/projection.h"

namespace rtrain::ops {

// add_residual(x * weight + bias, residual) for x [..., in].
at::Tensor linear(const at::Tensor& x, const Projection& projection, const Residual& residual = {});

struct FeedForward {
  Projection in;
  Projection out;
  Activation activation = Activation::relu;
  // With a gate, `in` gives twice the hidden size, as for activate_gated.
  std::optional<Activation> gate = {};
  Dropout dropout = {};
};

// add_residual(out(dropout(activation(in(x)))), residual) for x [rows, in].
at::Tensor feed_forward(const at::Tensor& x, const FeedForward& block, const Residual& residual = {});

}  // namespace rtrain::ops
