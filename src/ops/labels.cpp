#include "ops/labels.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/_assert_async.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/embedding.h>

#include <span>

#include "base/error.h"
#include "kernels/cpu/rows.h"
#include "ops/cuda_path.h"
#include "ops/differentiable.h"
#include "ops/packed_matrix.h"
#include "ops/paths.h"

namespace rtrain::ops {
namespace {

std::span<const int64_t> span_of(const at::Tensor& labels) {
  return {labels.const_data_ptr<int64_t>(), static_cast<size_t>(labels.numel())};
}

at::Tensor embedding_gradient(const at::Tensor& gradient, const at::Tensor& labels, int64_t classes) {
  at::Tensor sums = gradient.new_empty({classes, gradient.size(1)}, at::kFloat);
  if (gradient.is_cpu()) {
    run(kernels::LabelSumsTask{matrix_of(gradient), labels.const_data_ptr<int64_t>(), nullptr, matrix_of(sums)});
  } else {
    const auto [sorted, rows] = labels.sort(/*stable=*/true, /*dim=*/0, /*descending=*/false);
    sums.zero_();
    launch(kernels::LabelSumsTask{matrix_of(gradient), sorted.const_data_ptr<int64_t>(), rows.const_data_ptr<int64_t>(),
                                  matrix_of(sums)},
           gradient.device());
  }
  return sums.to(gradient.scalar_type());
}

at::Tensor fast_embedding(const at::Tensor& labels, const at::Tensor& weight) {
  const auto backward = [classes = weight.size(0)](const at::Tensor& gradient, const Tensors& saved) -> Tensors {
    return {embedding_gradient(gradient, saved[0], classes)};
  };
  return differentiable({weight}, [&]() -> ForwardResult {
    if (weight.is_cuda()) {
      // It also stops the device at a label that is out of range.
      return {at::embedding(weight, labels), {labels}, backward};
    }
    const at::Tensor rows = weight.new_empty({labels.numel(), weight.size(1)});
    kernels::select_rows(matrix_of(weight.contiguous()), span_of(labels), matrix_of(rows));
    return {rows, {labels}, backward};
  });
}

// Labels that come often, and one that never does.
Tensors embedding_trial(const at::TensorOptions& options) {
  const at::Tensor labels = at::arange(40, at::kLong).square().remainder(5).to(options.device());
  const at::Tensor weight = trial_input({5, 267}, options, 1).requires_grad_();
  return with_gradients(ops::embedding(labels, weight), {weight});
}

const CudaPath kEmbeddingPath("embedding", &embedding_trial);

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

at::Tensor labels_without_blank(const at::Tensor& labels, int64_t classes, int64_t blank) {
  if (!labels.is_cpu()) {
    at::_assert_async(((labels >= 0) & (labels < classes) & (labels != blank)).all(), "invalid label in a target");
    return labels.clamp(0, classes - 1).contiguous();
  }
  at::Tensor contiguous = labels.contiguous();
  for (const int64_t label : span_of(contiguous)) {
    if (label == blank) {
      throw Error("invalid label {} in a target: that is the blank, which no target may hold", label);
    }
    if (label < 0 || label >= classes) {
      throw Error("invalid label {} in a target: the logits have labels 0 to {}", label, classes - 1);
    }
  }
  return contiguous;
}

at::Tensor embedding(const at::Tensor& labels, const at::Tensor& weight) {
  const at::Tensor flat = checked_labels(labels, weight.size(0));
  const bool fast =
      takes_fast_path(weight) || (flat.numel() > 0 && needs_gradient({weight}) && kEmbeddingPath.takes(weight));
  const at::Tensor rows = fast ? fast_embedding(flat, weight) : at::embedding(weight, flat);
  return labels.dim() == 1 ? rows : with_rows_of(labels.unsqueeze(-1), rows);
}

at::Tensor embedding(const at::Tensor& labels, const PackedMatrix& weight) {
  const at::Tensor rows = weight.columns(checked_labels(labels, weight.out_size()));
  return labels.dim() == 1 ? rows : with_rows_of(labels.unsqueeze(-1), rows);
}

}  // namespace rtrain::ops
