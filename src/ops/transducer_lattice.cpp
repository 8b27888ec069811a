#include "ops/transducer_lattice.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>

#include "kernels/cpu/transducer.h"
#include "kernels/tiles.h"
#include "ops/differentiable.h"
#include "ops/paths.h"
#include "ops/run_task.h"
#include "ops/transfer.h"

namespace rtrain::ops {
namespace {

LayoutPtr pairs_in_bands(const Layout& frames, const Lengths& widths) {
  Lengths pairs(frames.size());
  std::ranges::transform(frames.lengths(), widths, pairs.begin(), std::multiplies());
  return Layout::make(std::move(pairs), frames.device());
}

// For each pair, the width of its sequence's bands.
at::Tensor widths_of_pairs(const Bands& bands) {
  const at::Tensor widths =
      bands.pairs->lengths_on_device().div(bands.frames->lengths_on_device().clamp_min(1), "floor");
  return widths.index_select(0, bands.pairs->sequence_of_row());
}

PathSum sum_by_kernel(const at::Tensor& scores, const Bands& bands) {
  const auto indices = [](const at::Tensor& x) { return x.const_data_ptr<int64_t>(); };
  const at::Tensor cells = scores.new_empty(scores.sizes(), at::kDouble);
  PathSum sum{scores.new_empty({bands.frames->size()}), scores.new_empty(scores.sizes())};
  run_task(kernels::TransducerLatticeTask{.scores = floats_of(scores),
                                          .frame_offsets = indices(bands.frames->offsets_on_device()),
                                          .target_offsets = indices(bands.targets->offsets_on_device()),
                                          .pair_offsets = indices(bands.pairs->offsets_on_device()),
                                          .band_starts = indices(bands.starts),
                                          .sequences = bands.frames->size(),
                                          .longest_target = bands.targets->max_length(),
                                          .is_monotonic = bands.is_monotonic,
                                          .cells = cells.mutable_data_ptr<double>(),
                                          .log_likelihoods = floats_of(sum.log_likelihoods),
                                          .occupancies = floats_of(sum.occupancies)},
           scores.device());
  return sum;
}

// Finite, since autograd makes nan of sums of infinities.
constexpr double kUnreached = -1e30;

// One sequence, frame by frame. `scores` is float64 [frames, width, 2].
at::Tensor plain_log_likelihood(const at::Tensor& scores, std::span<const int64_t> starts, int64_t labels,
                                bool is_monotonic) {
  const int64_t width = scores.size(1);
  // For each position, and a spare one that the last position's label leads to.
  const auto at_positions = [&](const at::Tensor& band, int64_t start) {
    return at::constant_pad_nd(band, {start, labels + 2 - start - band.size(0)}, kUnreached);
  };
  at::Tensor reached = at_positions(scores.new_zeros({1}), 0);
  const std::vector<at::Tensor> of_frames = scores.unbind(0);
  for (size_t frame = 0; frame < starts.size(); ++frame) {
    const at::Tensor blank = of_frames[frame].select(1, 0);
    const at::Tensor label = of_frames[frame].select(1, 1);
    const at::Tensor band = reached.narrow(0, starts[frame], width);
    if (is_monotonic) {
      reached = at_positions(band + blank, starts[frame]).logaddexp(at_positions(band + label, starts[frame] + 1));
    } else {
      const at::Tensor labels_before = label.cumsum(0) - label;
      reached = at_positions((band - labels_before).logcumsumexp(0) + labels_before + blank, starts[frame]);
    }
  }
  return reached[labels];
}

PathSum sum_plainly(const at::Tensor& given, const Bands& bands) {
  const at::AutoGradMode with_gradients(true);
  const at::Tensor scores = given.detach().to(at::kDouble).requires_grad_();
  const Array starts = to_array(bands.starts);
  const Layout& frames = *bands.frames;
  Tensors totals;
  for (const at::Tensor& own : scores.split_with_sizes(bands.pairs->lengths())) {
    const int64_t i = std::ssize(totals);
    const int64_t length = frames.lengths()[i];
    totals.push_back(plain_log_likelihood(own.view({length, own.size(0) / std::max<int64_t>(length, 1), 2}),
                                          starts.values<int64_t>().subspan(frames.offsets()[i], length),
                                          bands.targets->lengths()[i], bands.is_monotonic));
  }
  const at::Tensor all = totals.empty() ? scores.new_empty({0}) : at::stack(totals);
  const at::Tensor has_no_path = all < kUnreached / 2;
  (all.masked_fill(has_no_path, 0).sum() + scores.sum() * 0).backward();
  return {all.detach().masked_fill(has_no_path, kernels::TransducerLattice::kNoPath).to(at::kFloat),
          scores.grad().to(at::kFloat)};
}

Tensors transducer_lattice_trial(const at::TensorOptions& options) {
  Tensors all;
  for (const bool is_monotonic : {false, true}) {
    const Bands whole = Bands::whole(Layout::make({9, 2, 1}, options.device()),
                                     Layout::make({5, 0, 2}, options.device()), is_monotonic);
    const PathSum sum = sum_over_paths(trial_input({whole.pairs->rows(), 2}, options, 1) - 1, whole);
    append(all, {sum.log_likelihoods, sum.occupancies});
  }
  return all;
}

const CudaPath kTransducerLatticePath("transducer_lattice", &transducer_lattice_trial);

}  // namespace

Bands Bands::whole(const LayoutPtr& frames, const LayoutPtr& targets, bool is_monotonic) {
  Lengths widths = targets->lengths();
  for (int64_t& width : widths) {
    ++width;
  }
  return {frames, targets, is_monotonic, pairs_in_bands(*frames, widths), at::zeros_like(frames->positions())};
}

Bands Bands::pruned(const at::Tensor& occupancies, int64_t width) const {
  Lengths widths(frames->size());
  for (int64_t i = 0; i < frames->size(); ++i) {
    const int64_t labels = targets->lengths()[i];
    const int64_t needed =
        is_monotonic ? 2 : 1 + kernels::divide_up(labels, std::max<int64_t>(frames->lengths()[i], 1));
    widths[i] = std::min(std::max(width, needed), labels + 1);
  }
  // All of these broadcast to [sequences, frames].
  const at::Tensor own_width = to_device(widths, frames->device()).unsqueeze(1);
  const at::Tensor last_start = targets->lengths_on_device().unsqueeze(1) + 1 - own_width;
  const at::Tensor longest_step = is_monotonic ? own_width.clamp_max(1) : own_width - 1;
  const at::Tensor frame = at::arange(std::max<int64_t>(frames->max_length(), 1), own_width.options());

  // For each frame, the occupancy below each position.
  const int64_t columns = targets->max_length() + 2;
  const at::Tensor below = occupancies.new_zeros({frames->rows() * columns})
                               .index_copy_(0, frame_rows() * columns + positions() + 1, occupancies.sum(1))
                               .view({frames->rows(), columns})
                               .cumsum(1);
  const at::Tensor ends =
      at::arange(columns, own_width.options()) + own_width.index_select(0, frames->sequence_of_row());
  const at::Tensor best = frames->padded((below.gather(1, ends.clamp_max(columns - 1)) - below).argmax(1));

  // The bands must lead from the first position to the last, never falling and never rising by more than a path can.
  const at::Tensor highest = frame * longest_step;
  const at::Tensor lowest = last_start - (frames->lengths_on_device().unsqueeze(1) - 1) * longest_step + highest;
  const at::Tensor rising = std::get<0>(best.maximum(lowest).minimum(highest).minimum(last_start).cummax(1));
  const at::Tensor gentle = std::get<0>((rising - highest).flip(1).cummax(1)).flip(1) + highest;
  return {frames, targets, is_monotonic, pairs_in_bands(*frames, widths), frames->unpadded(gentle)};
}

at::Tensor Bands::frame_rows() const {
  return frames->offsets_on_device().index_select(0, pairs->sequence_of_row()) +
         pairs->positions().div(widths_of_pairs(*this), "floor");
}

at::Tensor Bands::positions() const {
  return starts.index_select(0, frame_rows()) + pairs->positions().remainder(widths_of_pairs(*this));
}

PathSum sum_over_paths(const at::Tensor& scores, const Bands& bands) {
  const auto backward = [](const at::Tensor& gradient, const Tensors& saved) -> Tensors {
    const auto& [occupancies, sequence_of_pair] = unpack<2>(saved);
    return {occupancies * gradient.index_select(0, sequence_of_pair).unsqueeze(1)};
  };
  const bool has_kernel = kTransducerLatticePath.takes(scores) || takes_fast_path(scores);
  at::Tensor occupancies;
  const at::Tensor log_likelihoods = differentiable({scores}, [&]() -> ForwardResult {
    const PathSum sum = has_kernel ? sum_by_kernel(scores.contiguous(), bands) : sum_plainly(scores, bands);
    occupancies = sum.occupancies;
    return {sum.log_likelihoods, {occupancies, bands.pairs->sequence_of_row()}, backward};
  });
  return {log_likelihoods, occupancies};
}

}  // namespace rtrain::ops
