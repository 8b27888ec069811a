#include "kernels/cuda/tiles.cuh"

#include "kernels/cuda/reduce.cuh"

namespace rtrain::kernels::cuda {
namespace {

// Eight floats are a sector of memory. Blocks this narrow spread even a few hundred sums over many multiprocessors.
constexpr int kSumsPerBlock = 8;
constexpr int kPartsAtOnce = 32;

// Reads the parts once, mostly from the L2 cache: about a megabyte, whatever the size of the matrix.
__global__ void __launch_bounds__(kSumsPerBlock* kPartsAtOnce)
    add_parts_kernel(ColumnSums sums, int64_t parts, int64_t count) {
  __shared__ float of_threads[kPartsAtOnce][kSumsPerBlock];
  const int64_t column = static_cast<int64_t>(blockIdx.x) * kSumsPerBlock + threadIdx.x;
  float sum = 0;
  if (column < count) {
#pragma unroll 8
    for (int64_t part = threadIdx.y; part < parts; part += kPartsAtOnce) {
      sum += sums.work[part * count + column];
    }
  }
  of_threads[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y == 0 && column < count) {
#pragma unroll
    for (int y = 1; y < kPartsAtOnce; ++y) {
      sum += of_threads[y][threadIdx.x];
    }
    sums.sums[column] = sum;
  }
}

// A single sum may have a part for each row.
__global__ void __launch_bounds__(kTotalThreads) add_all_parts_kernel(ColumnSums sum, int64_t parts) {
  const float total = block_total(sum.work, parts);
  if (threadIdx.x == 0) {
    *sum.sums = total;
  }
}

}  // namespace

void add_parts(const ColumnSums& sums, int64_t parts, int64_t count, CudaStream stream) {
  if (sums.sums != nullptr && count == 1) {
    launch("add_parts", add_all_parts_kernel, {dim3(1), dim3(kTotalThreads)}, stream, sums, parts);
  } else if (sums.sums != nullptr) {
    const Grid grid{dim3(static_cast<unsigned>(divide_up(count, kSumsPerBlock))), dim3(kSumsPerBlock, kPartsAtOnce)};
    launch("add_parts", add_parts_kernel, grid, stream, sums, parts, count);
  }
}

}  // namespace rtrain::kernels::cuda
