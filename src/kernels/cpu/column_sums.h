#pragma once

#include <algorithm>
#include <vector>

#include "kernels/cpu/parallel.h"

namespace rtrain::kernels {

// parallel_sums for a task's ColumnSums: writes the totals to `result`, unless that is null.
template <typename Body>
void parallel_sums_into(float* result, int64_t size, int64_t grain, int64_t width, const Body& body) {
  const std::vector<float> totals = parallel_sums(size, grain, width, body);
  if (result != nullptr) {
    std::ranges::copy(totals, result);
  }
}

}  // namespace rtrain::kernels
