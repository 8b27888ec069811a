#pragma once

#include <ATen/core/Tensor.h>

#include "ops/layout.h"

namespace rtrain::ops {

// ctc_log_likelihood by LibTorch's operations, from log probabilities and valid labels, for one sequence or more.
at::Tensor plain_ctc(const Sequences& log_probs, const Sequences& targets, int64_t blank);

}  // namespace rtrain::ops
