#include "ops/labels.h"

#include <ATen/ops/embedding.h>

#include <span>

#include "base/error.h"
#include "kernels/cpu/rows.h"
#include "ops/differentiable.h"
#include "ops/packed_matrix.h"
#include "ops/paths.h"

namespace rtrain::ops {
namespace {

std::span<const int64_t> span_of(const at::Tensor& labels) {
  return {labels.const_data_ptr<int64_t>(), static_cast<size_t>(labels.numel())};
}

at::Tensor fast_embedding(const at::Tensor& labels, const at::Tensor& weight) {
  const auto backward = [classes = weight.size(0)](const at::Tensor& gradient, const Tensors& saved) -> Tensors {
    const at::Tensor sums = gradient.new_empty({classes, gradient.size(1)}, at::kFloat);
    kernels::sum_into_rows(matrix_of(gradient), span_of(saved[0]), matrix_of(sums));
    return {sums.to(gradient.scalar_type())};
  };
  return differentiable({weight}, [&]() -> ForwardResult {
    const at::Tensor rows = weight.new_empty({labels.numel(), weight.size(1)});
    kernels::select_rows(matrix_of(weight.contiguous()), span_of(labels), matrix_of(rows));
    return {rows, {labels}, backward};
  });
}

}  // namespace

at::Tensor checked_labels(const at::Tensor& labels, int64_t classes) {
  at::Tensor flat = labels.to(at::kLong).contiguous().flatten();
  if (flat.is_cpu()) {
    for (const int64_t label : span_of(flat)) {
      if (label < 0 || label >= classes) {
        throw Error("label {} is out of range: there are {} classes, 0 to {}", label, classes, classes - 1);
      }
    }
  }
  return flat;
}

at::Tensor embedding(const at::Tensor& labels, const at::Tensor& weight) {
  const at::Tensor flat = checked_labels(labels, weight.size(0));
  const at::Tensor rows = takes_fast_path(weight) ? fast_embedding(flat, weight) : at::embedding(weight, flat);
  return labels.dim() == 1 ? rows : with_rows_of(labels.unsqueeze(-1), rows);
}

at::Tensor embedding(const at::Tensor& labels, const PackedMatrix& weight) {
  const at::Tensor rows = weight.columns(checked_labels(labels, weight.out_size()));
  return labels.dim() == 1 ? rows : with_rows_of(labels.unsqueeze(-1), rows);
}

}  // namespace rtrain::ops
