#include "ops/low_rank.h"

#include "ops/product.h"

namespace rtrain::ops {

Tensors low_rank_inputs(const Projection& projection) {
  return projection.low_rank ? Tensors{projection.low_rank->down, projection.low_rank->up} : Tensors(2);
}

Tensors add_low_rank(const at::Tensor& result, const at::Tensor& x, const Projection& projection) {
  if (!projection.low_rank) {
    return Tensors(LowRankBackward::kSaved);
  }
  const auto& [down, up, scale] = *projection.low_rank;
  const at::Tensor narrow = product(x, down).mul_(scale);
  add_product(result, narrow, up);
  return {down, up, narrow};
}

LowRankBackward::LowRankBackward(const Tensors& saved, size_t first, double scale, const at::Tensor& gradient)
    : down_(saved[first]), narrow_(saved[first + 2]), gradient_(gradient) {
  if (is_present()) {
    narrow_gradient_ = product(gradient, saved[first + 1].t()).mul_(scale);
  }
}

void LowRankBackward::add_to_input_gradient(const at::Tensor& input_gradient) const {
  if (is_present() && input_gradient.defined()) {
    add_product(input_gradient, narrow_gradient_, down_.t());
  }
}

Tensors LowRankBackward::gradients(const at::Tensor& x) const {
  return is_present() ? Tensors{product(x.t(), narrow_gradient_), product(narrow_.t(), gradient_)} : Tensors(2);
}

}  // namespace rtrain::ops
