#pragma once

#include <cuda_runtime.h>

#include <cstdint>

namespace rtrain::kernels::cuda {

// The last of the packed sequences that starts at or before `place`, if each were followed by `gap` spare rows.
__device__ __forceinline__ int64_t sequence_at(int64_t place, const int64_t* offsets, int64_t sequences,
                                               int64_t gap = 0) {
  int64_t first = 0;
  for (int64_t end = sequences; end - first > 1;) {
    const int64_t middle = (first + end) / 2;
    if (offsets[middle] + middle * gap <= place) {
      first = middle;
    } else {
      end = middle;
    }
  }
  return first;
}

}  // namespace rtrain::kernels::cuda
