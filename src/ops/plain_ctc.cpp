#include "ops/plain_ctc.h"

#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/_ctc_loss.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/where.h>

#include <limits>

#include "ops/paths.h"

// Both ways take log probabilities [sequences, frames, classes] and work in float64. In float32 the sums along a path
// of 5,000 frames are so coarse that half a percent of the gradient is lost.
namespace rtrain::ops {
namespace {

constexpr double kNoAlignment = -std::numeric_limits<double>::infinity();

at::Tensor ctc_with_whole_lattice(const at::Tensor& padded, const Layout& frames, const Sequences& targets,
                                  int64_t blank) {
  if (padded.is_cuda()) {
    at::globalContext().alertNotDeterministic("LibTorch's CTC");
  }
  // Here zero_infinity only acts on the gradient.
  return -std::get<0>(at::_ctc_loss(padded.transpose(0, 1).to(at::kDouble), targets.values, frames.lengths(),
                                    targets.layout->lengths(), blank, /*zero_infinity=*/true));
}

// Keeps one frame of the lattice, where LibTorch's CTC keeps all even without a gradient.
at::Tensor ctc_frame_by_frame(const at::Tensor& padded, const Layout& frames, const Sequences& targets, int64_t blank) {
  // The target's labels are the odd states, with a blank before, between and after them.
  const at::Tensor labels = targets.layout->padded(targets.values, blank);
  const int64_t states = 2 * labels.size(1) + 1;
  const at::Tensor classes = labels.new_full({frames.size(), states}, blank);
  classes.slice(1, 1, states, 2).copy_(labels);
  // The blank between two labels may be left out only if they differ.
  const at::Tensor cannot_skip = classes == at::constant_pad_nd(classes, {2, -2}, blank);

  // Two states that no path reaches come before the first.
  const at::Tensor alpha = padded.new_full({frames.size(), states + 2}, kNoAlignment, at::kDouble);
  alpha.select(1, 2).zero_();
  const at::Tensor current = alpha.narrow(1, 2, states);
  const at::Tensor lengths = frames.lengths_on_device().unsqueeze(1);
  for (int64_t frame = 0; frame < frames.max_length(); ++frame) {
    const at::Tensor skipping = alpha.narrow(1, 0, states).masked_fill(cannot_skip, kNoAlignment);
    const at::Tensor reached = current.logaddexp(alpha.narrow(1, 1, states)).logaddexp(skipping);
    current.copy_(at::where(lengths > frame, reached + padded.select(1, frame).gather(1, classes), current));
  }
  const at::Tensor last_label = 2 * targets.layout->lengths_on_device().unsqueeze(1) + 1;
  return alpha.gather(1, last_label).logaddexp(alpha.gather(1, last_label + 1)).squeeze(1);
}

}  // namespace

at::Tensor plain_ctc(const Sequences& log_probs, const Sequences& targets, int64_t blank) {
  const Layout& frames = *log_probs.layout;
  const at::Tensor padded = frames.padded(log_probs.values);
  const at::Tensor likelihoods = needs_gradient({padded}) ? ctc_with_whole_lattice(padded, frames, targets, blank)
                                                          : ctc_frame_by_frame(padded, frames, targets, blank);
  // A NaN must show even if no path passes through its frame.
  return likelihoods.to(padded.scalar_type())
      .masked_fill(padded.select(2, 0).isnan().any(1), std::numeric_limits<double>::quiet_NaN());
}

}  // namespace rtrain::ops
