#include "ops/ctc.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/_assert_async.h>
#include <ATen/ops/_ctc_loss.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <limits>
#include <span>

#include "base/error.h"
#include "kernels/cpu/ctc.h"
#include "ops/differentiable.h"
#include "ops/paths.h"

namespace rtrain::ops {
namespace {

// Of contiguous labels on the CPU.
std::span<const int64_t> target_of(const Sequences& targets, int64_t sequence) {
  return {targets.values.const_data_ptr<int64_t>() + targets.layout->offsets()[sequence],
          static_cast<size_t>(targets.layout->lengths()[sequence])};
}

// Gives labels that are safe to index with, since a device reports its assertion only later.
at::Tensor checked_labels(const Sequences& targets, int64_t classes, int64_t blank) {
  const at::Tensor& labels = targets.values;
  if (!labels.is_cpu()) {
    at::_assert_async(((labels >= 0) & (labels < classes) & (labels != blank)).all(), "invalid label in a CTC target");
    return labels.clamp(0, classes - 1);
  }
  at::Tensor contiguous = labels.contiguous();
  for (const int64_t label : std::span(contiguous.const_data_ptr<int64_t>(), labels.numel())) {
    if (label == blank) {
      throw Error("invalid label {} in a CTC target: that is the blank, which no target may hold", label);
    }
    if (label < 0 || label >= classes) {
      throw Error("invalid label {} in a CTC target: the logits have labels 0 to {}", label, classes - 1);
    }
  }
  return contiguous;
}

at::Tensor fast_ctc(const at::Tensor& log_probs, const Layout& frames, const Sequences& targets, int64_t blank) {
  const auto backward = [](const at::Tensor& gradient, const Tensors& saved) -> Tensors {
    const auto& [occupancy, sequence_of_row] = unpack<2>(saved);
    return {occupancy * gradient.index_select(0, sequence_of_row).unsqueeze(1)};
  };
  const bool for_backward = needs_gradient({log_probs});
  return differentiable({log_probs}, [&]() -> ForwardResult {
    const at::Tensor occupancy = for_backward ? at::zeros_like(log_probs) : at::Tensor();
    const int64_t classes = log_probs.size(1);
    std::vector<kernels::CtcSequence> sequences;
    sequences.reserve(frames.size());
    for (int64_t i = 0; i < frames.size(); ++i) {
      const int64_t first = frames.offsets()[i] * classes;
      sequences.push_back({log_probs.const_data_ptr<float>() + first, frames.lengths()[i], classes,
                           target_of(targets, i), blank,
                           for_backward ? occupancy.mutable_data_ptr<float>() + first : nullptr});
    }
    const at::Tensor likelihoods = at::empty({frames.size()}, at::kFloat);
    kernels::ctc_log_likelihoods(sequences, likelihoods.mutable_data_ptr<float>());
    return {likelihoods, {occupancy, frames.sequence_of_row()}, backward};
  });
}

at::Tensor plain_ctc(const at::Tensor& log_probs, const Layout& frames, const Sequences& targets, int64_t blank) {
  const at::Tensor padded = frames.padded(log_probs);
  // Here zero_infinity only acts on the gradient.
  const at::Tensor losses = std::get<0>(at::_ctc_loss(padded.transpose(0, 1), targets.values, frames.lengths(),
                                                      targets.layout->lengths(), blank, /*zero_infinity=*/true));
  // A NaN must show even if no path passes through its frame.
  return (-losses).masked_fill(padded.select(2, 0).isnan().any(1), std::numeric_limits<double>::quiet_NaN());
}

}  // namespace

at::Tensor ctc_log_likelihood(const Sequences& logits, const Sequences& targets, int64_t blank) {
  const Layout& frames = *logits.layout;
  if (frames.size() != targets.layout->size()) {
    throw Error("CTC got {} sequences of logits, but {} targets", frames.size(), targets.layout->size());
  }
  const Sequences labels = targets.with_values(checked_labels(targets, logits.values.size(1), blank));
  const at::Tensor log_probs = at_least_float32(logits.values).log_softmax(1).contiguous();
  if (frames.size() == 0) {
    return log_probs.sum(1);
  }
  return takes_fast_path(log_probs) ? fast_ctc(log_probs, frames, labels, blank)
                                    : plain_ctc(log_probs, frames, labels, blank);
}

at::Tensor ctc_loss(const Sequences& logits, const Sequences& targets, int64_t blank) {
  const at::Tensor losses = -ctc_log_likelihood(logits, targets, blank);
  return losses.masked_fill(losses.isposinf(), 0).sum();
}

Lengths ctc_frames_needed(const Sequences& targets) {
  Lengths needed = targets.layout->lengths();
  if (targets.values.is_cpu()) {
    const Sequences labels = targets.with_values(targets.values.contiguous());
    for (int64_t sequence = 0; sequence < labels.layout->size(); ++sequence) {
      const std::span<const int64_t> target = target_of(labels, sequence);
      for (size_t i = 1; i < target.size(); ++i) {
        needed[sequence] += target[i] == target[i - 1] ? 1 : 0;
      }
    }
  }
  return needed;
}

}  // namespace rtrain::ops
