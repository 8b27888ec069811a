#include "ops/dropout.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/dropout.h>

namespace rtrain::ops {

at::Tensor dropout(const at::Tensor& x, Dropout dropout) {
  if (dropout.rate == 0) {
    return x;
  }
  if (dropout.shared_by_rows) {
    return x * at::dropout(x.new_ones({x.size(-1)}), dropout.rate, true);
  }
  return at::dropout(x, dropout.rate, true);
}

at::Tensor add_residual(const at::Tensor& y, const Residual& residual) {
  const at::Tensor dropped = dropout(y, residual.dropout);
  if (residual.stream.defined()) {
    return residual.stream.add(dropped, residual.scale);
  }
  return residual.scale == 1 ? dropped : dropped * residual.scale;
}

}  // namespace rtrain::ops
