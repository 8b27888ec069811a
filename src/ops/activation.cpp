#include "ops/activation.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/elu.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/silu.h>

#include "kernels/cpu/activation.h"
#include "ops/differentiable.h"
#include "ops/paths.h"
#include "ops/run_task.h"

namespace rtrain::ops {
namespace {

at::Tensor plain_activate(const at::Tensor& x, Activation activation) {
  switch (activation) {
    case Activation::identity:
      break;
    case Activation::relu:
      return x.relu();
    case Activation::relu_square:
      return x.relu().square();
    case Activation::gelu:
      return at::gelu(x);
    case Activation::gelu_tanh:
      return at::gelu(x, "tanh");
    case Activation::swish:
      return at::silu(x);
    case Activation::sigmoid:
      return x.sigmoid();
    case Activation::tanh:
      return x.tanh();
    case Activation::elu:
      return at::elu(x);
    case Activation::exp:
      return x.exp();
    case Activation::log:
      return x.log();
    case Activation::sqrt:
      return x.sqrt();
    case Activation::square:
      return x.square();
    case Activation::abs:
      return x.abs();
    case Activation::softmax:
      return x.softmax(-1);
    case Activation::log_softmax:
      return x.log_softmax(-1);
    case Activation::stop_gradient:
      return x.detach();
  }
  return x;
}

at::Tensor fast_activate(const at::Tensor& input, const kernels::MaskedActivation& function) {
  const at::Tensor x = as_rows(input);
  const auto backward = [function](const at::Tensor& gradient, const Tensors& saved) -> Tensors {
    const at::Tensor x_gradient = saved[0].new_empty(saved[0].sizes());
    run_task(
        kernels::ActivationBackwardTask{
            {function, matrix_of(saved[0]), {}}, matrix_of(gradient), matrix_of(x_gradient)},
        gradient.device());
    return {x_gradient};
  };
  const at::Tensor result = differentiable({x}, [&]() -> ForwardResult {
    const at::Tensor y = x.new_empty({x.size(0), function.gated ? x.size(1) / 2 : x.size(1)});
    run_task(kernels::ActivationTask{function, matrix_of(x), matrix_of(y)}, x.device());
    // A relu's derivative can be read from its result, which the next layer saves anyway.
    return {y, {function.result_gives_slope() ? y : x}, backward};
  });
  return with_rows_of(input, result);
}

// Every function at once, one in each slice of the result, and a gate.
Tensors activation_trial(const at::TensorOptions& options) {
  const at::Tensor x = (trial_input({5, 38}, options, 1) * 3).requires_grad_();
  Tensors results = {activate_gated(x, Activation::swish, Activation::sigmoid)};
  for (auto activation = Activation::relu; has_kernel(activation); activation = Activation(int(activation) + 1)) {
    results.push_back(activate(x, activation));
  }
  return with_gradients(at::cat(results, 1), {x});
}

const CudaPath kActivationPath("activation", &activation_trial);

bool takes_activation_kernels(const at::Tensor& x) { return takes_fast_path(x) || kActivationPath.takes(x); }

}  // namespace

const std::map<std::string, Activation>& activations() {
  static const std::map<std::string, Activation> by_name = {
      {"identity", Activation::identity},
      {"relu", Activation::relu},
      {"relu_square", Activation::relu_square},
      {"gelu", Activation::gelu},
      {"gelu_tanh", Activation::gelu_tanh},
      {"swish", Activation::swish},
      {"silu", Activation::swish},
      {"sigmoid", Activation::sigmoid},
      {"tanh", Activation::tanh},
      {"elu", Activation::elu},
      {"exp", Activation::exp},
      {"log", Activation::log},
      {"sqrt", Activation::sqrt},
      {"square", Activation::square},
      {"abs", Activation::abs},
      {"softmax", Activation::softmax},
      {"log_softmax", Activation::log_softmax},
      {"stop_gradient", Activation::stop_gradient},
  };
  return by_name;
}

at::Tensor activate(const at::Tensor& x, Activation activation) {
  const bool fast = activation != Activation::identity && has_kernel(activation) && takes_activation_kernels(x);
  return fast ? fast_activate(x, {activation}) : plain_activate(x, activation);
}

at::Tensor activate_gated(const at::Tensor& x, Activation activation, Activation gate) {
  if (has_kernel(activation) && has_kernel(gate) && takes_activation_kernels(x) && x.size(-1) % 2 == 0) {
    return fast_activate(x, {activation, true, gate});
  }
  const std::vector<at::Tensor> halves = x.chunk(2, -1);
  return activate(halves[0], activation) * activate(halves[1], gate);
}

}  // namespace rtrain::ops
