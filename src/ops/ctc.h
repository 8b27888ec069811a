#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>

#include "ops/layout.h"

// Connectionist temporal classification (Graves et al., 2006). `logits` is [rows, V] and need not be normalised;
// `targets` is int64 [labels], sequence i of one going with sequence i of the other. Results are float32.
// A label that is the blank or outside the logits is an Error on the CPU, and a device-side assertion elsewhere.
namespace rtrain::ops {

// log P(target) of each sequence, [sequences]. It is -inf, and has no gradient, where the sequence is too short.
at::Tensor ctc_log_likelihood(const Sequences& logits, const Sequences& targets, int64_t blank);

// The sum of -log P(target) over the sequences that are long enough, from their log likelihoods.
at::Tensor ctc_loss(const at::Tensor& log_likelihoods);

// The frames that a target needs: one a label, and one between equal neighbours.
int64_t ctc_frames_needed(std::span<const int64_t> target);

}  // namespace rtrain::ops
