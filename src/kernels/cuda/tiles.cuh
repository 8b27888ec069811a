#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/tiles.h"

// Kernels that walk a matrix in Tiles, and their sums over the rows.
namespace rtrain::kernels::cuda {

inline Grid grid_of(const Tiles& tiles) {
  return {dim3(static_cast<unsigned>(tiles.across), static_cast<unsigned>(tiles.parts)),
          dim3(tiles.width, tiles.height)};
}

// The first of this thread's columns. It may be past the last one.
__device__ __forceinline__ int64_t tile_column() {
  return (static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x) * kPack;
}

// The `count` of the pack from `column` on, from 0 to kPack.
__device__ __forceinline__ int pack_count(int64_t column, int64_t columns) {
  return column >= columns ? 0 : static_cast<int>(columns - column < kPack ? columns - column : kPack);
}

// Calls use(row, fetch_row(row)) for each of this thread's rows. It fetches AtOnce rows before it uses the first.
template <int AtOnce = Tiles::kRowsAtOnce, typename Fetch, typename Use>
__device__ __forceinline__ void for_tile_rows(int64_t rows, const Fetch& fetch_row, const Use& use) {
  const int64_t step = static_cast<int64_t>(gridDim.y) * blockDim.y;
  for (int64_t first = blockIdx.y * blockDim.y + threadIdx.y; first < rows; first += AtOnce * step) {
    decltype(fetch_row(first)) fetched[AtOnce] = {};
#pragma unroll
    for (int i = 0; i < AtOnce; ++i) {
      if (first + i * step < rows) {
        fetched[i] = fetch_row(first + i * step);
      }
    }
#pragma unroll
    for (int i = 0; i < AtOnce; ++i) {
      if (first + i * step < rows) {
        use(first + i * step, fetched[i]);
      }
    }
  }
}

// Adds the threads' sums over threadIdx.y, and writes those of the columns below `columns` to `part`, a row of
// ColumnSums::work. Thread x has the pack at first_column + x * kPack. The whole block must call it.
template <int MostThreads = Tiles::kThreads>
__device__ __forceinline__ void store_column_sums(const Pack& sums, float* part, int64_t first_column,
                                                  int64_t columns) {
  // The spare element keeps adjacent threads on different banks.
  __shared__ float of_threads[MostThreads][kPack + 1];
  const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    of_threads[thread][i] = sums[i];
  }
  __syncthreads();
  for (unsigned i = thread; i < blockDim.x * kPack && first_column + i < columns; i += blockDim.x * blockDim.y) {
    float sum = 0;
    for (unsigned y = 0; y < blockDim.y; ++y) {
      sum += of_threads[y * blockDim.x + i / kPack][i % kPack];
    }
    part[first_column + i] = sum;
  }
  // The next call writes to the same memory.
  __syncthreads();
}

// The same for a grid of Tiles. `work` has `sets` sums for each of the columns, and these are the ones numbered `set`.
__device__ __forceinline__ void store_tile_sums(const Pack& sums, float* work, int64_t columns, int set = 0,
                                                int sets = 1) {
  store_column_sums(sums, work + (blockIdx.y * sets + set) * columns,
                    static_cast<int64_t>(blockIdx.x) * blockDim.x * kPack, columns);
}

// The second kernel of ColumnSums: adds the `parts` rows of `count` sums, unless they are not wanted.
void add_parts(const ColumnSums& sums, int64_t parts, int64_t count, CudaStream stream);

}  // namespace rtrain::kernels::cuda
