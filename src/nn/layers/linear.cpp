#include "nn/layers/linear.h"

#include "ops/labels.h"
#include "ops/linear.h"

namespace rtrain {

Linear::Linear(int64_t in_dim, int64_t out_dim, bool with_bias, double init_scale)
    : OutputLayer("linear"),
      weight_(add_matrix("weight", {in_dim, out_dim}, Parameter::Role::matrix, init::glorot(init_scale))) {
  if (with_bias) {
    bias_ = add_parameter("bias", {out_dim}, init::zeros());
  }
}

Linear::Linear(const Parameter* shared_weight, bool with_bias) : OutputLayer("linear"), weight_(shared_weight) {
  add_alias("weight", shared_weight);
  if (with_bias) {
    bias_ = add_parameter("bias", {shared_weight->shape[0]}, init::zeros());
  }
}

at::Tensor Linear::forward(const at::Tensor& x, Context& context) const { return forward(x, Residual{}, context); }

at::Tensor Linear::forward(const at::Tensor& x, const Residual& residual, Context& context) const {
  return context.within(*this, [&] {
    ops::Projection weights = projection(context);
    // Without a residual, a GPU's product adds the bias.
    if (bias_ != nullptr && x.is_cuda() && !residual.base.defined()) {
      weights.cast_bias = bias_->cast_elements(context.compute_type);
    }
    return ops::linear(x.to(context.compute_type), weights, residual.in(context));
  });
}

ops::Projection Linear::projection(const Context& context) const {
  ops::Projection projection = weight_->projection(context.compute_type);
  if (bias_ != nullptr) {
    projection.bias = bias_->value;
  }
  return projection;
}

Embedding::Embedding(int64_t num_labels, int64_t out_dim)
    : Module("embedding"),
      weight_(add_matrix("weight", {num_labels, out_dim}, Parameter::Role::transposed_matrix, init::glorot())) {}

Embedding::Embedding(const Parameter* shared_weight) : Module("embedding"), weight_(shared_weight) {
  add_alias("weight", shared_weight);
}

at::Tensor Embedding::forward(const at::Tensor& labels, Context& context) const {
  // Casting the rows costs less than casting the table, and frequent labels sum their gradients in float32.
  return context.within(*this, [&] {
    at::Tensor rows =
        weight_->packed ? ops::embedding(labels, *weight_->packed) : ops::embedding(labels, weight_->value);
    if (const std::optional<Parameter::LowRank>& added = weight_->low_rank) {
      rows = rows.add(ops::embedding(labels, added->up->value.t()).matmul(added->down->value.t()), added->scale);
    }
    return rows.to(context.compute_type);
  });
}

}  // namespace rtrain
