#include "ops/top_k.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <span>

#include "kernels/cpu/top_k.h"
#include "ops/cuda_path.h"
#include "ops/paths.h"
#include "ops/run_task.h"
#include "ops/transfer.h"

namespace rtrain::ops {
namespace {

at::Tensor with_contiguous_rows(const at::Tensor& x) { return x.stride(1) == 1 ? x : x.contiguous(); }

// In each row, the labels that score above `edge` [rows, 1], filled up to k with the lowest that score just that.
at::Tensor top_k_with_lowest_ties(const at::Tensor& scores, const at::Tensor& edge, int64_t k) {
  const int64_t size = scores.size(1);
  at::Tensor preference = at::arange(size, 0, -1, scores.options().dtype(at::kInt)) * scores.eq(edge);
  return std::get<1>(preference.masked_fill_(scores.le(edge).logical_not_(), size + 1).topk(k, 1));
}

// One float64 table, so that the host waits only once: in each row the labels, their scores, and any log-sum.
Array read_top_k_table(const at::Tensor& scores, const at::Tensor& labels, const at::Tensor& log_sums) {
  std::vector<at::Tensor> columns = {labels.to(at::kDouble), scores.gather(1, labels).to(at::kDouble)};
  if (log_sums.defined()) {
    columns.push_back(log_sums.unsqueeze(1));
  }
  return to_array(at::cat(columns, 1));
}

// ATen's topk chooses among equal scores differently on each device, and in bfloat16 they are common. Taking one label
// more than k shows the rows in which it had to choose.
TopK plain_top_k(const at::Tensor& scores, int64_t k, bool with_log_sums) {
  const int64_t rows = scores.size(0);
  const int64_t taken = std::min(k + 1, scores.size(1));
  const at::Tensor log_sums = with_log_sums ? log_sum_exp(scores) : at::Tensor();
  auto [values, labels] = scores.topk(taken, 1);
  Array table = read_top_k_table(scores, labels, log_sums);
  const auto table_row = [&](int64_t row) { return table.values<double>().subspan(row * table.shape()[1]); };

  std::vector<int64_t> tied;
  for (int64_t row = 0; taken > k && row < rows; ++row) {
    if (table_row(row)[taken + k - 1] == table_row(row)[taken + k]) {
      tied.push_back(row);
    }
  }
  if (!tied.empty()) {
    const at::Tensor index = to_device(std::move(tied), scores.device());
    const at::Tensor edge = values.narrow(1, k, 1).index_select(0, index);
    labels.index_copy_(0, index, top_k_with_lowest_ties(scores.index_select(0, index), edge, taken));
    table = read_top_k_table(scores, labels, log_sums);
  }

  TopK result;
  for (int64_t row = 0; row < rows; ++row) {
    const std::span<const double> entries = table_row(row);
    for (int64_t i = 0; i < taken; ++i) {
      result.best.push_back({float(entries[taken + i]), int32_t(entries[i])});
    }
    std::sort(result.best.end() - taken, result.best.end(), kernels::ranks_before);
    result.best.resize((row + 1) * k);
    if (with_log_sums) {
      result.log_sums.push_back(entries[2 * taken]);
    }
  }
  return result;
}

// The results of the kernel in one tensor of 8-byte words, so that a single copy fetches them: the log-sums, if they
// are asked for, and then the best labels.
at::Tensor run_top_k(const at::Tensor& scores, int64_t k, bool with_log_sums) {
  static_assert(sizeof(ScoredLabel) == sizeof(double));
  const at::Tensor rows = with_contiguous_rows(scores);
  const int64_t sums = with_log_sums ? rows.size(0) : 0;
  at::Tensor results = rows.new_empty({sums + rows.size(0) * k}, at::kDouble);
  auto* const words = results.mutable_data_ptr<double>();
  kernels::TopKTask task = {matrix_of(rows), k, reinterpret_cast<ScoredLabel*>(words + sums),
                            with_log_sums ? words : nullptr};
  const at::Tensor work = rows.is_cpu() ? at::Tensor() : rows.new_empty({task.work_size()}, at::kLong);
  task.work = work.defined() ? static_cast<uint64_t*>(work.mutable_data_ptr()) : nullptr;
  run_task(task, rows.device());
  return results;
}

// Two chunks. The inputs are the same on both paths, so equal scores must be settled alike.
std::vector<at::Tensor> top_k_trial(const at::TensorOptions& options) {
  const at::Tensor scores = trial_input({2, kernels::TopKTask::kChunkSize + 4001}, options, 1);
  // Errors count relative to the result, so most of the log-sums is taken off.
  return {best_labels(scores, 5), (log_sum_exp(scores) - 9).to(at::kFloat)};
}

const CudaPath kTopKPath("top k", &top_k_trial);

bool has_top_k_kernel(const at::Tensor& scores) { return takes_fast_path(scores) || kTopKPath.takes(scores); }

}  // namespace

TopK top_k(const at::Tensor& scores, int64_t k, bool with_log_sums) {
  TORCH_INTERNAL_ASSERT(scores.dim() == 2 && k >= 1 && k <= scores.size(1));
  if (!has_top_k_kernel(scores)) {
    return plain_top_k(scores, k, with_log_sums);
  }
  const at::Tensor results = run_top_k(scores, k, with_log_sums).cpu();
  const double* const log_sums = results.const_data_ptr<double>();
  const int64_t sums = with_log_sums ? scores.size(0) : 0;
  const auto* const best = reinterpret_cast<const ScoredLabel*>(log_sums + sums);
  return {{best, best + scores.size(0) * k}, {log_sums, log_sums + sums}};
}

at::Tensor best_labels(const at::Tensor& scores, int64_t k) {
  TORCH_INTERNAL_ASSERT(scores.dim() == 2 && k >= 1 && k <= scores.size(1));
  if (has_top_k_kernel(scores)) {
    return run_top_k(scores, k, false).view(at::kInt).view({-1, k, 2}).select(2, 1).to(at::kLong);
  }
  std::vector<int64_t> labels(scores.size(0) * k);
  std::ranges::transform(plain_top_k(scores, k, false).best, labels.begin(), &ScoredLabel::label);
  return to_device(std::move(labels), scores.device()).view({-1, k});
}

at::Tensor log_sum_exp(const at::Tensor& scores) {
  if (has_top_k_kernel(scores)) {
    return run_top_k(scores, 0, true);
  }
  const at::Tensor largest = at_least_float32(scores.amax(1, true));
  return (scores - largest).exp_().sum(1).to(at::kDouble).log_().add_(largest.squeeze(1));
}

}  // namespace rtrain::ops
