#include "ops/column_sums.h"

#include "ops/paths.h"

namespace rtrain::ops {

ColumnSums::ColumnSums(const at::Tensor& like, int64_t parts, int64_t columns, int64_t sets)
    : sums_(like.new_empty({sets * columns}, at::kFloat)),
      work_(like.is_cpu() ? at::Tensor() : like.new_empty({parts * sets * columns}, at::kFloat)),
      columns_(columns) {}

kernels::ColumnSums ColumnSums::task() const { return {floats_of(sums_), floats_of(work_)}; }

at::Tensor ColumnSums::gradient_of(const at::Tensor& parameter, int64_t set) const {
  if (!parameter.defined()) {
    return {};
  }
  const at::Tensor sums = sums_.numel() == columns_ ? sums_ : sums_.narrow(0, set * columns_, columns_);
  return (parameter.dim() == 1 ? sums : sums.view(parameter.sizes())).to(parameter.scalar_type());
}

}  // namespace rtrain::ops
