#pragma once

#include <string_view>

#include "kernels/mask.h"
#include "kernels/matrix.h"
#include "kernels/tiles.h"

namespace rtrain::kernels {

enum class Activation {
  identity,
  relu,
  relu_square,
  gelu,
  gelu_tanh,
  swish,
  sigmoid,
  tanh,
  // The rest have no kernel here and are left to ATen.
  elu,
  exp,
  log,
  sqrt,
  square,
  abs,
  softmax,
  log_softmax,
  stop_gradient,
};

constexpr bool has_kernel(Activation activation) { return activation < Activation::elu; }

// y = mask * activation(x), or if it is gated y = mask * activation(a) * gate(b) for the halves a, b of each row of x.
struct MaskedActivation {
  Activation activation = Activation::identity;
  bool gated = false;
  Activation gate = Activation::identity;
  Mask mask = {};

  // A masked relu has the same slope at its result as at its input, so the result can stand for both.
  bool result_gives_slope() const { return activation == Activation::relu && !gated; }
};

// y = function(x + bias). Without a gate y may be x.
struct ActivationTask {
  static constexpr std::string_view kName = "activation";

  MaskedActivation function;
  Matrix x;
  Matrix y;
  // May be null, and is always null on the CPU, whose products add it.
  Floats bias = {};
};

struct ActivationBackwardTask {
  static constexpr std::string_view kName = "activation_backward";

  // Its y is computed again, unless that is null.
  ActivationTask forward;
  Matrix y_gradient;
  // Without a gate it may be y_gradient.
  Matrix x_gradient;
  // The sums of x_gradient, in as many parts as Tiles has for y_gradient.
  ColumnSums bias_gradient = {};
};

}  // namespace rtrain::kernels
