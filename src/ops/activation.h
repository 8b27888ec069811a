#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>

#include "kernels/activation.h"

namespace rtrain::ops {

using kernels::Activation;

// By the names that configs use.
const std::map<std::string, Activation>& activations();

// The softmaxes act on the last axis.
at::Tensor activate(const at::Tensor& x, Activation activation);

// activation(a) * gate(b) for the halves a, b of the last axis. A GLU uses identity and sigmoid.
at::Tensor activate_gated(const at::Tensor& x, Activation activation, Activation gate);

}  // namespace rtrain::ops
