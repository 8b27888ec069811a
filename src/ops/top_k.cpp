#include "ops/top_k.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <span>

#include "ops/paths.h"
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

}  // namespace

TopK top_k(const at::Tensor& scores, int64_t k, bool with_log_sums) {
  TORCH_INTERNAL_ASSERT(scores.dim() == 2 && k >= 1 && k <= scores.size(1));
  if (!takes_fast_path(scores)) {
    return plain_top_k(scores, k, with_log_sums);
  }
  const int64_t rows = scores.size(0);
  TopK result{std::vector<ScoredLabel>(rows * k), std::vector<double>(with_log_sums ? rows : 0)};
  kernels::top_k(matrix_of(with_contiguous_rows(scores)), k, result.best.data(),
                 with_log_sums ? result.log_sums.data() : nullptr);
  return result;
}

at::Tensor log_sum_exp(const at::Tensor& scores) {
  if (!takes_fast_path(scores)) {
    const at::Tensor largest = at_least_float32(scores.amax(1, true));
    return (scores - largest).exp_().sum(1).to(at::kDouble).log_().add_(largest.squeeze(1));
  }
  at::Tensor log_sums = at::empty({scores.size(0)}, at::kDouble);
  kernels::top_k(matrix_of(with_contiguous_rows(scores)), 0, nullptr, log_sums.mutable_data_ptr<double>());
  return log_sums;
}

}  // namespace rtrain::ops
