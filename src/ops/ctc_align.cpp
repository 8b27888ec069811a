#include "ops/ctc_align.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/stack.h>

#include <numeric>

#include "base/error.h"
#include "kernels/cpu/ctc_align.h"
#include "ops/labels.h"
#include "ops/paths.h"
#include "ops/run_task.h"
#include "ops/transfer.h"

namespace rtrain::ops {
namespace {

constexpr int64_t kMostAlignmentCells = int64_t{1} << 30;

// The arguments of both paths.
struct AlignmentJob {
  at::Tensor log_probs;
  Sequences targets;
  std::vector<int64_t> first_rows;
  LayoutPtr paths;
  int64_t blank;
  bool may_stop_early;
};

// Both give the paths and their scores.
std::pair<at::Tensor, at::Tensor> align_by_kernel(const AlignmentJob& job) {
  const Layout& targets = *job.targets.layout;
  std::vector<int64_t> move_offsets{0};
  for (int64_t i = 0; i < targets.size(); ++i) {
    move_offsets.push_back(move_offsets.back() + job.paths->lengths()[i] * (2 * targets.lengths()[i] + 1));
  }
  const at::Tensor& x = job.log_probs;
  const at::Tensor moves = x.new_empty({move_offsets.back()}, at::kByte);
  const at::Tensor scores = x.new_empty({2, 2 * targets.rows() + targets.size()}, at::kDouble);
  const at::Tensor paths = x.new_empty({job.paths->rows()}, at::kLong);
  const at::Tensor path_scores = x.new_empty({targets.size()});
  const at::Tensor first_rows = to_device(job.first_rows, x.device());
  const at::Tensor first_moves = to_device(std::move(move_offsets), x.device());
  run_task(kernels::CtcAlignTask{.log_probs = floats_of(x),
                                 .classes = x.size(1),
                                 .blank = job.blank,
                                 .labels = job.targets.values.const_data_ptr<int64_t>(),
                                 .first_rows = first_rows.const_data_ptr<int64_t>(),
                                 .target_offsets = targets.offsets_on_device().const_data_ptr<int64_t>(),
                                 .path_offsets = job.paths->offsets_on_device().const_data_ptr<int64_t>(),
                                 .move_offsets = first_moves.const_data_ptr<int64_t>(),
                                 .targets = targets.size(),
                                 .longest_target = targets.max_length(),
                                 .may_stop_early = job.may_stop_early,
                                 .scores = scores.mutable_data_ptr<double>(),
                                 .moves = moves.mutable_data_ptr<uint8_t>(),
                                 .paths = paths.mutable_data_ptr<int64_t>(),
                                 .path_scores = floats_of(path_scores)},
           x.device());
  return {paths, path_scores};
}

std::pair<at::Tensor, at::Tensor> align_one_plainly(const AlignmentJob& job, int64_t index) {
  constexpr double kNoPath = kernels::CtcAligner::kNoPath;
  const at::Tensor labels = job.targets.select(index).values;
  const int64_t states = 2 * labels.size(0) + 1;
  const at::Tensor classes = labels.new_full({states}, job.blank);
  classes.slice(0, 1, states, 2).copy_(labels);
  const auto shifted = [&](const at::Tensor& x, int64_t by, const at::Scalar& filler) {
    return at::constant_pad_nd(x, {by, 0}, filler).narrow(0, 0, states);
  };
  const at::Tensor cannot_skip = classes == shifted(classes, 2, job.blank);

  at::Tensor scores = labels.new_full({states}, kNoPath, at::kDouble);
  scores.narrow(0, 0, 1).zero_();
  std::vector<at::Tensor> moves;
  for (int64_t frame = 0; frame < job.paths->lengths()[index]; ++frame) {
    const at::Tensor skipping = shifted(scores, 2, kNoPath).masked_fill(cannot_skip, kNoPath);
    const auto [best, move] = at::stack({scores, shifted(scores, 1, kNoPath), skipping}).max(0);
    scores = best + job.log_probs[job.first_rows[index] + frame].index_select(0, classes);
    moves.push_back(move);
  }
  const int64_t first_end = job.may_stop_early ? 0 : std::max<int64_t>(states - 2, 0);
  const auto [score, end] = scores.slice(0, first_end).max(0, /*keepdim=*/true);
  std::vector<at::Tensor> path(moves.size() + 1, labels.new_empty({0}));
  at::Tensor state = end + first_end;
  for (size_t frame = moves.size(); frame-- > 0;) {
    path[frame] = classes.index_select(0, state);
    state = state - moves[frame].index_select(0, state);
  }
  return {at::cat(path).where(score > kNoPath, job.blank), score.to(at::kFloat)};
}

std::pair<at::Tensor, at::Tensor> align_plainly(const AlignmentJob& job) {
  std::vector<at::Tensor> paths{job.targets.values.new_empty({0})};
  std::vector<at::Tensor> scores{job.log_probs.new_empty({0})};
  for (int64_t i = 0; i < job.paths->size(); ++i) {
    std::tie(paths.emplace_back(), scores.emplace_back()) = align_one_plainly(job, i);
  }
  return {at::cat(paths), at::cat(scores)};
}

std::vector<at::Tensor> ctc_align_trial(const at::TensorOptions& options) {
  const at::Device device = options.device();
  const Sequences logits{trial_input({25, 7}, options, 1) * 4, Layout::make({19, 2, 1, 3}, device)};
  const Sequences targets{to_device({5, 0, 0, 4, 5, 2, 3, 3, 3}, device), Layout::make({5, 0, 1, 3}, device)};
  const CtcAlignment found = ctc_align(logits, targets, 6);
  return {found.paths.values.to(at::kFloat), found.path_scores};
}

const CudaPath kCtcAlignPath("ctc_align", &ctc_align_trial);

}  // namespace

CtcAlignment ctc_align(const Sequences& logits, const Sequences& targets, int64_t blank, bool may_stop_early) {
  const at::NoGradGuard no_gradients;
  const Layout& frames = *logits.layout;
  const bool is_nested = targets.layout->nesting().outer != nullptr && frames.nesting().outer == nullptr;
  if ((is_nested ? *targets.layout->nesting().outer : *targets.layout).size() != frames.size()) {
    throw Error("CTC got {} sequences of logits, but {} targets", frames.size(), targets.layout->size());
  }
  std::vector<int64_t> first_rows;
  Lengths lengths;
  for (int64_t i = 0; i < targets.layout->size(); ++i) {
    const int64_t source = is_nested ? targets.layout->nesting().owners[i] : i;
    first_rows.push_back(frames.offsets()[source]);
    lengths.push_back(frames.lengths()[source]);
    if (const int64_t labels = targets.layout->lengths()[i]; lengths[i] * (2 * labels + 1) > kMostAlignmentCells) {
      throw InputError("{} frames and {} labels are too many to align at once; `forward --input` does it in windows",
                       lengths[i], labels);
    }
  }
  const at::Tensor log_probs = at_least_float32(logits.values).log_softmax(1).contiguous();
  // The self-check waits for the device, so it comes before the assertion about the labels.
  const bool has_kernel = kCtcAlignPath.takes(log_probs) || takes_fast_path(log_probs);
  const AlignmentJob job{.log_probs = log_probs,
                         .targets = targets.with_values(labels_without_blank(targets.values, log_probs.size(1), blank)),
                         .first_rows = first_rows,
                         .paths = targets.layout->with_lengths(std::move(lengths), frames.times()),
                         .blank = blank,
                         .may_stop_early = may_stop_early};
  const auto [paths, path_scores] = has_kernel ? align_by_kernel(job) : align_plainly(job);
  const at::Tensor rows =
      to_device(first_rows, frames.device()).index_select(0, job.paths->sequence_of_row()) + job.paths->positions();
  return {{paths, job.paths}, log_probs.flatten().index_select(0, rows * log_probs.size(1) + paths), path_scores};
}

}  // namespace rtrain::ops
