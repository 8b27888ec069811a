#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "search/scorer.h"

// What a search computes from the scores of all its scorers at once. On a GPU each takes one kernel.
namespace rtrain {

// float32 [hypotheses, labels]. Logits count as they are, which leaves a constant in each row.
at::Tensor weighted_sum_of_values(std::span<const LabelScores> parts, std::span<const double> weights);

// float64 [choices, 1 + parts]: each of `labels`, and its score in each part. `labels` is int64 [n] or [n, k]. `rows`
// is int64 [n] and names their hypotheses, or undefined for all hypotheses in order.
at::Tensor chosen_scores(std::span<const LabelScores> parts, const at::Tensor& rows, const at::Tensor& labels);

}  // namespace rtrain
