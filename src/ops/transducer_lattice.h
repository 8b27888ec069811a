#pragma once

#include <ATen/core/Tensor.h>

#include "ops/layout.h"

// The sum over the paths of a transducer. kernels/transducer.h says what pairs and their scores are.
namespace rtrain::ops {

// The pairs that paths may use: for each frame a band of adjacent positions in the target.
struct Bands {
  // All pairs.
  static Bands whole(const LayoutPtr& frames, const LayoutPtr& targets, bool is_monotonic);
  // Bands of `width` that hold a path, and as much as they can of the `occupancies` of these whole bands. They are
  // wider in a sequence that needs it (Kuang et al., 2022).
  Bands pruned(const at::Tensor& occupancies, int64_t width) const;

  // int64 [pairs]: the row of each pair's frame, and its position in the target.
  at::Tensor frame_rows() const;
  at::Tensor positions() const;

  LayoutPtr frames, targets;
  bool is_monotonic = false;
  // Each sequence's pairs, frame by frame.
  LayoutPtr pairs;
  // int64 [frames]: the first position of each band.
  at::Tensor starts;
};

struct PathSum {
  // float32 [sequences], with gradients. It is -inf, and has no gradient, where there is no path.
  at::Tensor log_likelihoods;
  // float32 [pairs, 2], without: its derivatives by the scores.
  at::Tensor occupancies;
};

// `scores` is float32 [pairs, 2].
PathSum sum_over_paths(const at::Tensor& scores, const Bands& bands);

}  // namespace rtrain::ops
