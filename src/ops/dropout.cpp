#include "ops/dropout.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/ones.h>

#include <cmath>

#include "kernels/cpu/rows.h"
#include "ops/differentiable.h"
#include "ops/paths.h"

namespace rtrain::ops {
namespace {

at::Tensor masked(const at::Tensor& x, const kernels::Mask& mask, const at::Tensor& stream = {}) {
  at::Tensor y = x.new_empty(x.sizes());
  kernels::apply_mask(matrix_of(x), mask, matrix_of(stream), matrix_of(y));
  return y;
}

at::Tensor plain_dropout(const at::Tensor& x, Dropout dropout) {
  if (dropout.rate == 0) {
    return x;
  }
  if (x.is_cpu()) {
    // The kernels' mask, so that both paths drop the same elements.
    return x * masked(as_rows(at::ones(x.sizes(), at::kFloat)), draw_mask(dropout)).view(x.sizes()).to(x.scalar_type());
  }
  if (dropout.shared_by_rows && x.dim() > 0) {
    return x * at::dropout(x.new_ones({x.size(-1)}), dropout.rate, true);
  }
  return at::dropout(x, dropout.rate, true);
}

at::Tensor fast_add_residual(const at::Tensor& y, const Residual& residual) {
  const kernels::Mask mask = draw_mask(residual.dropout, residual.scale);
  const at::Tensor rows = as_rows(y);
  const at::Tensor stream = residual.stream.defined() ? as_rows(residual.stream) : at::Tensor();
  const auto backward = [mask](const at::Tensor& gradient, const Tensors&) -> Tensors {
    return {mask.is_identity() ? gradient : masked(gradient, mask), gradient};
  };
  return with_rows_of(
      y, differentiable({rows, stream}, [&]() -> ForwardResult { return {masked(rows, mask, stream), {}, backward}; }));
}

}  // namespace

kernels::Mask draw_mask(Dropout dropout, double scale) {
  if (dropout.rate == 0) {
    return {.scale = static_cast<float>(scale)};
  }
  return {.key = dropout.key,
          .threshold = static_cast<int32_t>(std::lround(std::ldexp(dropout.rate, kernels::Mask::kBits))),
          .scale = dropout.rate < 1 ? static_cast<float>(scale / (1 - dropout.rate)) : 0,
          .shared_by_rows = dropout.shared_by_rows};
}

at::Tensor dropout(const at::Tensor& x, Dropout dropout) { return add_residual(x, {.dropout = dropout}); }

at::Tensor add_residual(const at::Tensor& y, const Residual& residual) {
  const at::Tensor& stream = residual.stream;
  if (!stream.defined() && residual.dropout.rate == 0 && residual.scale == 1) {
    return y;
  }
  if (takes_fast_path(y) && (!stream.defined() || (stream.sizes() == y.sizes() && stream.dtype() == y.dtype()))) {
    return fast_add_residual(y, residual);
  }
  const at::Tensor dropped = plain_dropout(y, residual.dropout);
  if (stream.defined()) {
    return stream.add(dropped, residual.scale);
  }
  return residual.scale == 1 ? dropped : dropped * residual.scale;
}

}  // namespace rtrain::ops
