#pragma once

#include <optional>
#include <vector>

#include "kernels/mask.h"
#include "kernels/matrix.h"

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

// y = mask * activation(x), or with a gate y = mask * activation(a) * gate(b) for the halves a, b of each row of x.
struct MaskedActivation {
  Activation activation;
  std::optional<Activation> gate = {};
  Mask mask = {};
};

// y may be x.
void activate(const MaskedActivation& function, Matrix x, Matrix y);

// Writes x_gradient, which may be y_gradient, and gives its sums over the rows. Also computes y again, unless it is
// null.
std::vector<float> activate_backward(const MaskedActivation& function, Matrix x, Matrix y_gradient, Matrix x_gradient,
                                     Matrix y);

}  // namespace rtrain::kernels
