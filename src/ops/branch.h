#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "ops/differentiable.h"
#include "ops/dropout.h"

// The end that the fast paths of all residual branches share: bias, dropout, the sum with the stream, and on a GPU the
// next norm. That is one kernel in each direction.
namespace rtrain::ops {

// The branch itself, up to its last product.
struct Branch {
  // Its result is contiguous [rows, columns]. Its backward function gets the gradient before the bias.
  ForwardResult forward;
  // What the product has added already, which saves a pass. The stream only if the residual's mask is the identity.
  bool has_bias = false;
  bool has_stream = false;
  bool may_overwrite = true;

  // A branch that only passes on its one input.
  static Branch of_input(const at::Tensor& x);
};

// add_residual(result + bias, residual) as one differentiable operation. `branch` runs with autograd off, and reads
// `inputs`. The bias may be undefined. The stream, if there is one, is contiguous with the result's shape and type.
at::Tensor join_branch(const Tensors& inputs, const std::function<Branch()>& branch, const at::Tensor& bias,
                       const Residual& residual);

// The sums over the rows of a matrix whose rows are contiguous, with the shape and type of `bias`.
at::Tensor bias_gradient(const at::Tensor& gradient, const at::Tensor& bias);

}  // namespace rtrain::ops
