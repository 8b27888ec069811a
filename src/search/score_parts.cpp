#include "search/score_parts.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <vector>

#include "kernels/score_parts.h"
#include "ops/cuda_path.h"
#include "ops/paths.h"
#include "ops/top_k.h"
#include "ops/transfer.h"

namespace rtrain {
namespace {

std::vector<at::Tensor> score_parts_trial(const at::TensorOptions& options) {
  const std::vector<LabelScores> parts = {{ops::trial_input({3, 20}, options, 1), true},
                                          {ops::trial_input({1, 20}, options.dtype(at::kFloat), 2).expand({3, 20})}};
  const at::Tensor labels = to_device({1, 0, 2, 1}, options.device()).view({2, 2});
  return {weighted_sum_of_values(parts, std::vector{1.0, -0.5}),
          chosen_scores(parts, to_device({2, 0}, options.device()), labels)};
}

const ops::CudaPath kScorePartsPath("sums of scorers", &score_parts_trial);

bool has_score_kernels(std::span<const LabelScores> parts) {
  const auto suits = [](const LabelScores& part) {
    return (part.values.stride(1) == 1 || part.values.size(1) == 1) && kScorePartsPath.takes(part.values);
  };
  return parts.size() <= kernels::ScoreParts::kMost && std::ranges::all_of(parts, suits);
}

kernels::ScoreParts task_parts(std::span<const LabelScores> parts) {
  kernels::ScoreParts result;
  for (const LabelScores& part : parts) {
    result.of[result.count++].values = ops::matrix_of(part.values);
  }
  return result;
}

}  // namespace

at::Tensor weighted_sum_of_values(std::span<const LabelScores> parts, std::span<const double> weights) {
  const at::Tensor& first = parts.front().values;
  at::Tensor sum;
  if (parts.size() > 1 && has_score_kernels(parts)) {
    sum = first.new_empty(first.sizes(), at::kFloat);
    kernels::WeightedSumTask task = {task_parts(parts), ops::matrix_of(sum)};
    for (size_t i = 0; i < parts.size(); ++i) {
      task.parts.of[i].weight = static_cast<float>(weights[i]);
    }
    ops::launch(task, sum.device());
    return sum;
  }
  for (size_t i = 0; i < parts.size(); ++i) {
    const at::Tensor& values = parts[i].values;
    const double weight = weights[i];
    if (weight != 0 && sum.defined()) {
      sum = sum.add(values, weight);
    } else if (weight != 0) {
      sum = weight == 1 ? ops::at_least_float32(values) : ops::at_least_float32(values) * weight;
    }
  }
  return sum.defined() ? sum : first.new_zeros(first.sizes(), at::kFloat);
}

at::Tensor chosen_scores(std::span<const LabelScores> parts, const at::Tensor& rows, const at::Tensor& labels) {
  const at::Tensor by_row = (labels.dim() == 1 ? labels.unsqueeze(1) : labels).contiguous();
  if (!has_score_kernels(parts)) {
    const at::Tensor row_of_run = (rows.defined() ? rows : at::arange(by_row.size(0), labels.options())).unsqueeze(1);
    std::vector<at::Tensor> columns = {by_row.to(at::kDouble)};
    for (const LabelScores& part : parts) {
      columns.push_back(part.at_indices(row_of_run, by_row));
    }
    return at::stack(columns, -1).flatten(0, 1);
  }
  const at::Tensor named_rows = rows.defined() ? rows.contiguous() : rows;
  at::Tensor table = labels.new_empty({labels.numel(), 1 + std::ssize(parts)}, at::kDouble);
  kernels::ChosenScoresTask task = {.parts = task_parts(parts),
                                    .labels = by_row.const_data_ptr<int64_t>(),
                                    .choices = labels.numel(),
                                    .rows = rows.defined() ? named_rows.const_data_ptr<int64_t>() : nullptr,
                                    .choices_per_row = by_row.size(1),
                                    .table = table.mutable_data_ptr<double>()};
  std::vector<at::Tensor> log_sums;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].are_logits) {
      task.parts.of[i].log_sums = log_sums.emplace_back(ops::log_sum_exp(parts[i].values)).const_data_ptr<double>();
    }
  }
  ops::launch(task, table.device());
  return table;
}

}  // namespace rtrain
