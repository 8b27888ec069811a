#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "ops/activation.h"
#include "ops/dropout.h"

// Weights have the type of the activations; a bias may also be float32.
namespace rtrain::ops {

struct Projection {
  // [in, out], or [out, in] if transposed.
  at::Tensor weight;
  // [out], or undefined.
  at::Tensor bias = {};
  bool transposed = false;

  // [in, out] in either case.
  at::Tensor matrix() const { return transposed ? weight.t() : weight; }
  int64_t out_size() const { return weight.size(transposed ? 0 : 1); }
};

// add_residual(x * weight + bias, residual) for x [..., in].
at::Tensor linear(const at::Tensor& x, const Projection& projection, const Residual& residual = {});

struct FeedForward {
  Projection in;
  Projection out;
  Activation activation = Activation::kRelu;
  // With a gate, `in` gives twice the hidden size, as for activate_gated.
  std::optional<Activation> gate = {};
  Dropout dropout = {};
};

// add_residual(out(dropout(activation(in(x)))), residual) for x [rows, in].
at::Tensor feed_forward(const at::Tensor& x, const FeedForward& block, const Residual& residual = {});

// The rows of `weight` for int32 or int64 labels of any shape. On the CPU, a label out of range is an Error.
at::Tensor embedding(const at::Tensor& labels, const at::Tensor& weight);

}  // namespace rtrain::ops
