#pragma once

#include <cstdint>
#include <span>

namespace rtrain::kernels {

// One sequence's log probabilities [frames, classes] and its target, whose labels must be valid.
struct CtcSequence {
  const float* log_probs;
  int64_t frames;
  int64_t classes;
  std::span<const int64_t> target;
  int64_t blank;
  // Null, or where to add the derivative of a finite result by the log probabilities.
  float* gradient;
};

// Writes log P(target) for each sequence.
void ctc_log_likelihoods(std::span<const CtcSequence> sequences, float* results);

}  // namespace rtrain::kernels
