#include "ops/activation.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/elu.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/silu.h>

#include "ops/differentiable.h"
#include "ops/paths.h"

namespace rtrain::ops {
namespace {

at::Tensor plain_activate(const at::Tensor& x, Activation activation) {
  switch (activation) {
    case Activation::kIdentity:
      break;
    case Activation::kRelu:
      return x.relu();
    case Activation::kReluSquare:
      return x.relu().square();
    case Activation::kGelu:
      return at::gelu(x);
    case Activation::kSwish:
      return at::silu(x);
    case Activation::kSigmoid:
      return x.sigmoid();
    case Activation::kTanh:
      return x.tanh();
    case Activation::kElu:
      return at::elu(x);
    case Activation::kExp:
      return x.exp();
    case Activation::kLog:
      return x.log();
    case Activation::kSqrt:
      return x.sqrt();
    case Activation::kSquare:
      return x.square();
    case Activation::kAbs:
      return x.abs();
    case Activation::kSoftmax:
      return x.softmax(-1);
    case Activation::kLogSoftmax:
      return x.log_softmax(-1);
    case Activation::kStopGradient:
      return x.detach();
  }
  return x;
}

at::Tensor fast_activate(const at::Tensor& input, const kernels::MaskedActivation& function) {
  const at::Tensor x = as_rows(input);
  const auto backward = [function](const at::Tensor& gradient, const Tensors& saved) -> Tensors {
    const at::Tensor x_gradient = saved[0].new_empty(saved[0].sizes());
    kernels::activate_backward(function, matrix_of(saved[0]), matrix_of(gradient), matrix_of(x_gradient), {});
    return {x_gradient};
  };
  const at::Tensor result = differentiable({x}, [&]() -> Forward {
    const at::Tensor y = x.new_empty({x.size(0), function.gate ? x.size(1) / 2 : x.size(1)});
    kernels::activate(function, matrix_of(x), matrix_of(y));
    // A relu's result tells its slope too, and the next layer keeps that anyway.
    return {y, {function.activation == Activation::kRelu && !function.gate ? y : x}, backward};
  });
  return with_rows_of(input, result);
}

}  // namespace

const std::map<std::string, Activation>& activations() {
  static const std::map<std::string, Activation> by_name = {
      {"identity", Activation::kIdentity},
      {"relu", Activation::kRelu},
      {"relu_square", Activation::kReluSquare},
      {"gelu", Activation::kGelu},
      {"swish", Activation::kSwish},
      {"silu", Activation::kSwish},
      {"sigmoid", Activation::kSigmoid},
      {"tanh", Activation::kTanh},
      {"elu", Activation::kElu},
      {"exp", Activation::kExp},
      {"log", Activation::kLog},
      {"sqrt", Activation::kSqrt},
      {"square", Activation::kSquare},
      {"abs", Activation::kAbs},
      {"softmax", Activation::kSoftmax},
      {"log_softmax", Activation::kLogSoftmax},
      {"stop_gradient", Activation::kStopGradient},
  };
  return by_name;
}

at::Tensor activate(const at::Tensor& x, Activation activation) {
  const bool fast = activation != Activation::kIdentity && has_kernel(activation) && takes_fast_path(x);
  return fast ? fast_activate(x, {activation}) : plain_activate(x, activation);
}

at::Tensor activate_gated(const at::Tensor& x, Activation activation, Activation gate) {
  if (has_kernel(activation) && has_kernel(gate) && takes_fast_path(x) && x.size(-1) % 2 == 0) {
    return fast_activate(x, {activation, gate});
  }
  const std::vector<at::Tensor> halves = x.chunk(2, -1);
  return activate(halves[0], activation) * activate(halves[1], gate);
}

}  // namespace rtrain::ops
