#pragma once

#include <cstdint>
#include <string_view>

#include "kernels/matrix.h"

// Connectionist temporal classification of packed sequences.
namespace rtrain::kernels {

struct CtcBatch {
  // [rows, classes]. The CPU's kernel takes them as float32 log probabilities.
  Matrix logits;
  // Of all targets. Each is a class, and none is the blank.
  const int64_t* labels;
  // Where each sequence starts in the logits and in the labels, and one more entry for the end.
  const int64_t* frame_offsets;
  const int64_t* target_offsets;
  int64_t sequences;
  int64_t longest_target;
  int64_t blank;
};

// The work space of the CUDA kernels. The backward task reads what the forward one has left there.
struct CtcWork {
  // [rows, 2]: the largest logit of each frame, and the log of the sum of the exponentials of the logits less that.
  float* normalizers = nullptr;
  // [sequences]: the log likelihoods before rounding.
  double* totals = nullptr;
  // [2, rows + sequences]: in each direction, what one stretch of a long target hands to the next at each frame.
  double* edges = nullptr;

  // The rest is null if no gradient is wanted.
  // [sequences]: where each one's cells start.
  const int64_t* cell_offsets = nullptr;
  // [2, frames, target length] for each sequence: the log probability of all paths up to each label at each frame,
  // with that frame's emission, and of all paths on from there.
  double* cells = nullptr;
  // [labels]: each target's positions in the order of their labels.
  int32_t* order = nullptr;
  // [labels]: in that order, how often the target has a label at the first of its positions, and 0 at the others.
  int32_t* run_lengths = nullptr;
};

struct CtcForward {
  static constexpr std::string_view kName = "ctc_forward";

  CtcBatch batch;
  // [sequences]: log P(target). It is -inf without a path, and nan if a frame has no softmax.
  float* log_likelihoods;
  // Only for the CPU: null, or [rows, classes] zeros that become the derivatives of the finite results by the log
  // probabilities.
  float* occupancy = nullptr;
  CtcWork work = {};
};

// Only for a GPU.
struct CtcBackward {
  static constexpr std::string_view kName = "ctc_backward";

  CtcBatch batch;
  CtcWork work;
  const float* log_likelihood_gradients;
  Matrix logits_gradient;
};

}  // namespace rtrain::kernels
