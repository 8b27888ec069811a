#include "optim/gradients.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/_amp_update_scale.h>
#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "ops/optimizer_kernels.h"

namespace rtrain {
namespace {

constexpr double kFirstLossScale = 65536;
constexpr double kLeastLossScale = 0x1p-14;
constexpr int64_t kStepsToDoubleScale = 2000;

std::vector<at::Tensor> defined_ones(std::vector<at::Tensor> tensors) {
  std::erase_if(tensors, [](const at::Tensor& tensor) { return !tensor.defined(); });
  return tensors;
}

// Autograd may hand one tensor to two parameters, or give a view of another layout. This clones those. Its reference
// counts would not tell: the thread of a device may let go of its own references a moment later.
void make_separate(std::vector<at::Tensor*> gradients) {
  const auto start_of = [](const at::Tensor* x) { return reinterpret_cast<uintptr_t>(x->const_data_ptr()); };
  std::ranges::stable_sort(gradients, {}, start_of);
  uintptr_t taken_up_to = 0;
  for (at::Tensor* gradient : gradients) {
    if (gradient->is_contiguous() && start_of(gradient) >= taken_up_to) {
      taken_up_to = start_of(gradient) + gradient->nbytes();
    } else {
      *gradient = gradient->clone(at::MemoryFormat::Contiguous);
    }
  }
}

}  // namespace

void accumulate_gradients(std::vector<at::Tensor>& sums, std::vector<at::Tensor> gradients) {
  // Everything that allocates comes before the first change.
  std::vector<at::Tensor*> first_ones;
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (gradients[i].defined() && !sums[i].defined()) {
      first_ones.push_back(&gradients[i]);
    }
  }
  make_separate(std::move(first_ones));
  std::vector<at::Tensor> targets, terms;
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!sums[i].defined()) {
      sums[i] = gradients[i];
    } else if (gradients[i].defined()) {
      targets.push_back(sums[i]);
      terms.push_back(gradients[i]);
    }
  }
  if (!targets.empty()) {
    at::_foreach_add_(targets, terms);
  }
}

at::Tensor gradient_norm(const std::vector<at::Tensor>& gradients, at::Device device) {
  const std::vector<at::Tensor> reached = defined_ones(gradients);
  return reached.empty() ? at::zeros({}, at::device(device).dtype(at::kFloat)) : ops::global_norm(reached);
}

GradientClipping GradientClipping::read(const Options& root) {
  return {.max_value = root.between("gradient_clip", 0, HUGE_VAL, 0.0),
          .max_norm = root.between("gradient_clip_global_norm", 0, HUGE_VAL, 0.0)};
}

at::Tensor GradientClipping::apply(const std::vector<at::Tensor>& gradients, const at::Tensor& norm,
                                   const at::Tensor& scale) const {
  if (max_value > 0) {
    ops::clip_values(defined_ones(gradients), scale * max_value);
  }
  if (max_norm == 0) {
    return scale;
  }
  const at::Tensor true_norm = (max_value > 0 ? gradient_norm(gradients, norm.device()) : norm) / scale;
  return scale * ((true_norm + 1e-6) / max_norm).clamp_min(1);
}

LossScale::LossScale(at::Device device)
    : scale_(at::full({}, kFirstLossScale, at::device(device).dtype(at::kFloat))),
      steps_at_scale_(at::zeros({}, at::device(device).dtype(at::kInt))) {}

at::Tensor LossScale::is_exhausted() const { return scale_ < kLeastLossScale; }

void LossScale::update(const at::Tensor& overflowed) {
  at::_amp_update_scale_(scale_, steps_at_scale_, overflowed, 2, 0.5, kStepsToDoubleScale);
}

Value LossScale::save() const { return Value::List{scale_.item<double>(), steps_at_scale_.item<int64_t>()}; }

void LossScale::load(const Value& saved) {
  scale_.fill_(saved.as_list().at(0).as_number());
  steps_at_scale_.fill_(saved.as_list().at(1).as_int());
}

}  // namespace rtrain
