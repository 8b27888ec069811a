#include "kernels/cpu/parallel.h"

#include <omp.h>

#include <algorithm>
#include <exception>
#include <vector>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace rtrain::kernels {
namespace {

// Denormal results, such as the gradients of very unlikely labels, are rounded to 0: on many processors each use of
// one would cost a hundred cycles.
class FlushedDenormals {
#if defined(__x86_64__)
 public:
  FlushedDenormals() { _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON); }
  ~FlushedDenormals() { _MM_SET_FLUSH_ZERO_MODE(previous_); }

 private:
  unsigned previous_ = _MM_GET_FLUSH_ZERO_MODE();
#endif
};

void run_part(int64_t part, const std::function<void(int64_t)>& body) {
  [[maybe_unused]] const FlushedDenormals flushed;
  body(part);
}

}  // namespace

int64_t count_parts(int64_t size, int64_t grain) {
  const int64_t threads = omp_in_parallel() != 0 ? 1 : omp_get_max_threads();
  return std::clamp<int64_t>(size / std::max<int64_t>(grain, 1), 1, threads);
}

void run_parts(int64_t parts, const std::function<void(int64_t)>& body) {
  if (parts == 1) {
    run_part(0, body);
    return;
  }
  std::vector<std::exception_ptr> failures(parts);
#pragma omp parallel for schedule(static, 1)
  for (int64_t part = 0; part < parts; ++part) {
    try {
      run_part(part, body);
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
