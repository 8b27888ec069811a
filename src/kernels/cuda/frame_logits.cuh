#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/tiles.cuh"

// Passes over the logits of many frames, for the losses that sum over alignments.
namespace rtrain::kernels::cuda {

constexpr int kMostFrameThreads = 512;
constexpr int kPacksAtOnce = 4;
// Few threads a frame put many frames on a multiprocessor, which hides the lookups that each begins and ends with.
constexpr int kPacksPerThread = 16;

// A block has one frame for each threadIdx.y.
inline Grid frame_grid(const Matrix& logits, int least_width) {
  const int64_t threads = divide_up(logits.columns, kPack * kPacksPerThread);
  const int width = threads_for_packs(std::clamp<int64_t>(threads, least_width, kMostFrameThreads));
  const int height = std::max(Tiles::kThreads / width, 1);
  return {dim3(static_cast<unsigned>(divide_up(logits.rows, height))), dim3(width, height)};
}

__device__ __forceinline__ int64_t frame_row() { return static_cast<int64_t>(blockIdx.x) * blockDim.y + threadIdx.y; }

// Calls use(column, count, pack) for this thread's share of a row. The blank makes most rows an odd length, so the
// first pack is cut short to align all others.
template <typename T, typename Use>
__device__ __forceinline__ void for_row_packs(const T* row, int64_t columns, const Use& use) {
  const int64_t before = reinterpret_cast<uintptr_t>(row) % 16 / sizeof(T);
  const int64_t step = static_cast<int64_t>(blockDim.x) * kPack;
  const auto column_of = [](int64_t start) { return start < 0 ? 0 : start; };
  const auto count_of = [&](int64_t start) {
    return pack_count(column_of(start), start + kPack < columns ? start + kPack : columns);
  };
  for (int64_t first = static_cast<int64_t>(threadIdx.x) * kPack - before; first < columns;
       first += kPacksAtOnce * step) {
    Stored<T> fetched[kPacksAtOnce] = {};
#pragma unroll
    for (int i = 0; i < kPacksAtOnce; ++i) {
      if (const int64_t start = first + i * step; start < columns) {
        fetched[i] = fetch(row + column_of(start), count_of(start));
      }
    }
#pragma unroll
    for (int i = 0; i < kPacksAtOnce; ++i) {
      if (const int64_t start = first + i * step; start < columns) {
        use(column_of(start), count_of(start), unpack(fetched[i]));
      }
    }
  }
}

struct Normalizer {
  float largest = 0;
  float log_sum = 0;

  __device__ __forceinline__ float log_probability(float logit) const { return (logit - largest) - log_sum; }
};

// Reads each logit once. A thread keeps its sum relative to the largest logit that it has seen so far. The whole block
// must call it, also for rows past the last.
template <typename T>
__device__ __forceinline__ Normalizer find_normalizer(const Matrix& logits, int64_t row) {
  float largest = -FLT_MAX;
  float sum = 0;
  if (row < logits.rows) {
    for_row_packs(element<T>(logits, row), logits.columns, [&](int64_t, int count, const Pack& pack) {
      const Pack values = first_of(pack, count, -INFINITY);
      const float next = fmaxf(largest, max_of(values));
      sum = sum * __expf(largest - next) + sum_of(make_pack([&](int i) { return __expf(values[i] - next); }));
      largest = next;
    });
  }
  const float largest_of_row = block_max(largest);
  return {largest_of_row, logf(block_sum(sum * __expf(largest - largest_of_row)))};
}

}  // namespace rtrain::kernels::cuda
