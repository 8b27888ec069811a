#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "kernels/top_k.h"

// What a search needs of logits [rows, labels], without writing their log-probabilities. No gradients flow through it.
namespace rtrain::ops {

using kernels::ScoredLabel;

// On the host.
struct TopK {
  // k for each row: NaN first, then the highest scores, and of equal scores the lower label.
  std::vector<ScoredLabel> best;
  // Each row's log_sum_exp, if it was asked for.
  std::vector<double> log_sums;
};

// k is from 1 to the number of labels. Waits for the device.
TopK top_k(const at::Tensor& scores, int64_t k, bool with_log_sums);

// The labels that top_k would give, as int64 [rows, k] on the device. With a kernel it does not wait.
at::Tensor best_labels(const at::Tensor& scores, int64_t k);

// float64 [rows], on the device. It is NaN for a row that has no softmax, because its maximum is infinite or NaN.
at::Tensor log_sum_exp(const at::Tensor& scores);

}  // namespace rtrain::ops
