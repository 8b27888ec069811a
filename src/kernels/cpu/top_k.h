#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/matrix.h"

namespace rtrain::kernels {

struct ScoredLabel {
  float score;
  int32_t label;
};

// NaN comes first, so that the caller sees it. Then comes the higher score, and of equal scores the lower label.
inline bool ranks_before(const ScoredLabel& a, const ScoredLabel& b) {
  if (std::isnan(a.score) != std::isnan(b.score)) {
    return std::isnan(a.score);
  }
  return a.score > b.score || (!(a.score < b.score) && a.label < b.label);
}

// Writes the k best labels of each row to `best`, in the order of ranks_before; k is from 0 to the number of columns.
// Also writes each row's log-sum-exp to `log_sums`, unless that is null.
void top_k(Matrix scores, int64_t k, ScoredLabel* best, double* log_sums);

}  // namespace rtrain::kernels
