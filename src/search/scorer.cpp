#include "search/scorer.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/List.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/index.h>

#include "ops/top_k.h"
#include "ops/transfer.h"

namespace rtrain {

at::Tensor LabelScores::at_indices(const at::Tensor& rows, const at::Tensor& labels) const {
  const c10::List<std::optional<at::Tensor>> indices({std::optional(rows), std::optional(labels)});
  const at::Tensor chosen = at::index(values, indices).to(at::kDouble);
  return are_logits ? chosen - ops::log_sum_exp(values).take(rows) : chosen;
}

std::vector<double> Scoring::append_and_score(const LabelSequences& labels) {
  std::vector<double> sums(labels.size());
  for (size_t position = 0;; ++position) {
    Extensions next;
    std::vector<int64_t> growing;
    std::vector<int64_t> new_labels;
    for (int64_t i = 0; i < std::ssize(labels); ++i) {
      if (position < labels[i].size()) {
        growing.push_back(i);
        new_labels.push_back(labels[i][position]);
        next.add(i, new_labels.back());
      } else {
        next.add(i, Extensions::kNoLabel);
      }
    }
    if (growing.empty()) {
      return sums;
    }
    const LabelScores step = scores(growing);
    const at::Tensor columns = to_device(std::move(new_labels), step.values.device());
    const Array added = to_array(step.at_indices(at::arange(columns.size(0), columns.options()), columns));
    for (size_t i = 0; i < growing.size(); ++i) {
      sums[growing[i]] += added.values<double>()[i];
    }
    extend(next);
  }
}

}  // namespace rtrain
