#include "kernels/parallel.h"

#include <omp.h>

#include <algorithm>
#include <exception>
#include <vector>

namespace rtrain::kernels {

int64_t count_parts(int64_t size, int64_t grain) {
  const int64_t threads = omp_in_parallel() != 0 ? 1 : omp_get_max_threads();
  return std::clamp<int64_t>(size / std::max<int64_t>(grain, 1), 1, threads);
}

void run_parts(int64_t parts, const std::function<void(int64_t)>& body) {
  if (parts == 1) {
    body(0);
    return;
  }
  std::vector<std::exception_ptr> failures(parts);
#pragma omp parallel for schedule(static, 1)
  for (int64_t part = 0; part < parts; ++part) {
    try {
      body(part);
    } catch (...) {
      failures[part] = std::current_exception();
    }
  }
  for (const std::exception_ptr& failure : failures) {
    if (failure) {
      std::rethrow_exception(failure);
    }
  }
}

}  // namespace rtrain::kernels
