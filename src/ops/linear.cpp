#include "ops/linear.h"

#include <ATen/ops/embedding.h>
#include <ATen/ops/linear.h>

namespace rtrain::ops {

at::Tensor linear(const at::Tensor& x, const Projection& projection, const Residual& residual) {
  const at::Tensor weight = projection.transposed ? projection.weight : projection.weight.t();
  const at::Tensor bias = projection.bias.defined() ? projection.bias.to(x.scalar_type()) : at::Tensor();
  return add_residual(at::linear(x, weight, bias), residual);
}

at::Tensor feed_forward(const at::Tensor& x, const FeedForward& block, const Residual& residual) {
  at::Tensor hidden = linear(x, block.in);
  hidden = block.gate ? activate_gated(hidden, block.activation, *block.gate) : activate(hidden, block.activation);
  return linear(dropout(hidden, block.dropout), block.out, residual);
}

at::Tensor embedding(const at::Tensor& labels, const at::Tensor& weight) { return at::embedding(weight, labels); }

}  // namespace rtrain::ops
