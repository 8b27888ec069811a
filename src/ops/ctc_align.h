#pragma once

#include <ATen/core/Tensor.h>

#include "ops/layout.h"

namespace rtrain::ops {

struct CtcAlignment {
  // int64: a label or the blank for each frame. A target without a path gets only blanks.
  Sequences paths;
  // float32: the log probability of each of these, and for each target their sum, or -inf without a path.
  at::Tensor frame_scores;
  at::Tensor path_scores;
};

// The likeliest CTC path through each target, by the rules of ops/ctc.h. The targets are either paired with the
// sequences of the logits, or nested in them as hypotheses are. With `may_stop_early` a path covers any start of its
// target. It takes a byte for each frame and state, and more than 2^30 of them for one target are an InputError.
CtcAlignment ctc_align(const Sequences& logits, const Sequences& targets, int64_t blank, bool may_stop_early = false);

}  // namespace rtrain::ops
