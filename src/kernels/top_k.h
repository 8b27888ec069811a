#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>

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

// The k best labels of each row in the order of ranks_before, and the row's log-sum-exp.
struct TopKTask {
  static constexpr std::string_view kName = "top k";
  // A GPU first finds the best of each chunk of this many labels.
  static constexpr int64_t kChunkSize = 8192;

  Matrix scores;
  // From 0 to the number of labels.
  int64_t k = 0;
  // [rows, k]
  ScoredLabel* best = nullptr;
  // [rows], or null.
  double* log_sums = nullptr;
  // work_size() words. The CPU needs none.
  uint64_t* work = nullptr;

  int64_t chunks() const { return (scores.columns + kChunkSize - 1) / kChunkSize; }
  int64_t best_per_chunk() const { return k < kChunkSize ? k : kChunkSize; }
  int64_t work_size() const { return scores.rows * chunks() * (best_per_chunk() + 1); }
};

}  // namespace rtrain::kernels
