#include "ops/ctc.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <span>

#include "base/error.h"
#include "kernels/cpu/ctc.h"
#include "ops/cuda_path.h"
#include "ops/differentiable.h"
#include "ops/labels.h"
#include "ops/paths.h"
#include "ops/plain_ctc.h"
#include "ops/transfer.h"

namespace rtrain::ops {
namespace {

// The tensors of a kernels::CtcBatch.
Tensors ctc_inputs(const at::Tensor& logits, const Layout& frames, const Sequences& targets) {
  return {logits, targets.values, frames.offsets_on_device(), targets.layout->offsets_on_device()};
}

kernels::CtcBatch ctc_batch_of(at::TensorList inputs, int64_t longest_target, int64_t blank) {
  return {.logits = matrix_of(inputs[0]),
          .labels = inputs[1].const_data_ptr<int64_t>(),
          .frame_offsets = inputs[2].const_data_ptr<int64_t>(),
          .target_offsets = inputs[3].const_data_ptr<int64_t>(),
          .sequences = inputs[2].numel() - 1,
          .longest_target = longest_target,
          .blank = blank};
}

at::Tensor cpu_ctc(const at::Tensor& log_probs, const Layout& frames, const Sequences& targets, int64_t blank) {
  const auto backward = [](const at::Tensor& gradient, const Tensors& saved) -> Tensors {
    const auto& [occupancy, sequence_of_row] = unpack<2>(saved);
    return {occupancy * gradient.index_select(0, sequence_of_row).unsqueeze(1)};
  };
  const bool for_backward = needs_gradient({log_probs});
  return differentiable({log_probs}, [&]() -> ForwardResult {
    const at::Tensor occupancy = for_backward ? at::zeros_like(log_probs) : at::Tensor();
    const at::Tensor likelihoods = log_probs.new_empty({frames.size()});
    kernels::run(
        kernels::CtcForward{ctc_batch_of(ctc_inputs(log_probs, frames, targets), targets.layout->max_length(), blank),
                            floats_of(likelihoods), floats_of(occupancy)});
    return {likelihoods, {occupancy, frames.sequence_of_row()}, backward};
  });
}

// The tensors of a kernels::CtcWork, in its order.
constexpr size_t kCtcWorkTensors = 7;

Tensors make_ctc_work(const at::Tensor& logits, const Layout& frames, const Layout& targets, bool for_backward) {
  Tensors work{logits.new_empty({frames.rows(), 2}, at::kFloat), logits.new_empty({frames.size()}, at::kDouble),
               logits.new_empty({2, frames.rows() + frames.size()}, at::kDouble)};
  if (for_backward) {
    std::vector<int64_t> cell_offsets(frames.size());
    int64_t cells = 0;
    for (int64_t i = 0; i < frames.size(); ++i) {
      cell_offsets[i] = cells;
      cells += 2 * frames.lengths()[i] * targets.lengths()[i];
    }
    work.insert(work.end(),
                {to_device(std::move(cell_offsets), logits.device()),
                 // Null would say that no gradient is wanted.
                 logits.new_empty({std::max<int64_t>(cells, 1)}, at::kDouble),
                 logits.new_empty({targets.rows()}, at::kInt), logits.new_empty({targets.rows()}, at::kInt)});
  }
  work.resize(kCtcWorkTensors);
  return work;
}

kernels::CtcWork ctc_work_of(at::TensorList work) {
  kernels::CtcWork pointers{floats_of(work[0]), work[1].mutable_data_ptr<double>(), work[2].mutable_data_ptr<double>()};
  if (work[3].defined()) {
    pointers.cell_offsets = work[3].const_data_ptr<int64_t>();
    pointers.cells = work[4].mutable_data_ptr<double>();
    pointers.order = work[5].mutable_data_ptr<int32_t>();
    pointers.run_lengths = work[6].mutable_data_ptr<int32_t>();
  }
  return pointers;
}

at::Tensor cuda_ctc(const at::Tensor& logits, const Layout& frames, const Sequences& targets, int64_t blank) {
  const int64_t longest_target = targets.layout->max_length();
  const auto backward = [longest_target, blank](const at::Tensor& gradient, const Tensors& saved) -> Tensors {
    const at::TensorList inputs = at::TensorList(saved).slice(kCtcWorkTensors);
    const at::Tensor logits_gradient = inputs[0].new_empty(inputs[0].sizes());
    launch(kernels::CtcBackward{ctc_batch_of(inputs, longest_target, blank), ctc_work_of(saved), floats_of(gradient),
                                matrix_of(logits_gradient)},
           gradient.device());
    return {logits_gradient};
  };
  const bool for_backward = needs_gradient({logits});
  return differentiable({logits}, [&]() -> ForwardResult {
    const Tensors inputs = ctc_inputs(logits, frames, targets);
    Tensors saved = make_ctc_work(logits, frames, *targets.layout, for_backward);
    const at::Tensor likelihoods = logits.new_empty({frames.size()}, at::kFloat);
    launch(kernels::CtcForward{.batch = ctc_batch_of(inputs, longest_target, blank),
                               .log_likelihoods = floats_of(likelihoods),
                               .work = ctc_work_of(saved)},
           logits.device());
    saved.insert(saved.end(), inputs.begin(), inputs.end());
    return {likelihoods, saved, backward};
  });
}

Tensors ctc_trial(const at::TensorOptions& options) {
  const at::Device device = options.device();
  const at::Tensor logits = (trial_input({25, 43}, options, 1) * 4).requires_grad_();
  // The last sequence is too short for its equal labels.
  const Sequences targets{to_device({7, 0, 0, 41, 7, 20, 3, 3, 3}, device), Layout::make({5, 0, 1, 3}, device)};
  return with_gradients(ctc_log_likelihood({logits, Layout::make({19, 2, 1, 3}, device)}, targets, 42), {logits});
}

const CudaPath kCtcPath("ctc", &ctc_trial);

}  // namespace

at::Tensor ctc_log_likelihood(const Sequences& logits, const Sequences& targets, int64_t blank) {
  const Layout& frames = *logits.layout;
  if (frames.size() != targets.layout->size()) {
    throw Error("CTC got {} sequences of logits, but {} targets", frames.size(), targets.layout->size());
  }
  // The self-check waits for the device, so it comes before the assertion about the labels.
  const bool on_cuda_path = kCtcPath.takes(logits.values);
  const Sequences labels = targets.with_values(labels_without_blank(targets.values, logits.values.size(1), blank));
  if (on_cuda_path) {
    return cuda_ctc(logits.values.contiguous(), frames, labels, blank);
  }
  const at::Tensor log_probs = at_least_float32(logits.values).log_softmax(1).contiguous();
  if (frames.size() == 0) {
    return log_probs.sum(1);
  }
  return takes_fast_path(log_probs) ? cpu_ctc(log_probs, frames, labels, blank)
                                    : plain_ctc(logits.with_values(log_probs), labels, blank);
}

at::Tensor ctc_loss(const at::Tensor& log_likelihoods) {
  const at::Tensor losses = -log_likelihoods;
  return losses.masked_fill(losses.isposinf(), 0).sum();
}

int64_t ctc_frames_needed(std::span<const int64_t> target) {
  int64_t needed = std::ssize(target);
  for (size_t i = 1; i < target.size(); ++i) {
    needed += target[i] == target[i - 1] ? 1 : 0;
  }
  return needed;
}

}  // namespace rtrain::ops
