#pragma once

#include <cuda_runtime.h>

#include "kernels/tiles.h"

// Reductions in a fixed order. Every thread gets the same result, bit for bit.
namespace rtrain::kernels::cuda {

constexpr unsigned kWholeWarp = 0xffffffffU;

struct Plus {
  __device__ __forceinline__ float operator()(float a, float b) const { return a + b; }
};

// It passes over nan.
struct Larger {
  __device__ __forceinline__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Over each group of `lanes` adjacent threads, a power of two. The whole warp must call it.
template <typename Value, typename Combine>
__device__ __forceinline__ Value warp_reduce(Value value, const Combine& combine, int lanes = kWarpSize) {
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    if (distance < lanes) {
      value = combine(value, __shfl_xor_sync(kWholeWarp, value, distance));
    }
  }
  return value;
}

__device__ __forceinline__ float warp_sum(float value) { return warp_reduce(value, Plus{}); }
__device__ __forceinline__ float warp_max(float value) { return warp_reduce(value, Larger{}); }

// Reduces each of `values` over threadIdx.x, separately for each threadIdx.y. The whole block must call it. The block
// has whole warps, and its width is as threads_for_packs gives it. Up to a width of a warp it needs no barrier.
template <typename Value, int Count, typename Combine>
__device__ __forceinline__ void block_reduce(Value (&values)[Count], const Combine& combine) {
  __shared__ Value of_warps[Count][kWarpSize];
  const int width = static_cast<int>(blockDim.x);
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    values[i] = warp_reduce(values[i], combine, width);
  }
  if (width <= kWarpSize) {
    return;
  }
  const int warps = width / kWarpSize;
  const int first = static_cast<int>(threadIdx.y) * warps;
  if (threadIdx.x % kWarpSize == 0) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      of_warps[i][first + threadIdx.x / kWarpSize] = values[i];
    }
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    values[i] = of_warps[i][first];
#pragma unroll 4
    for (int warp = 1; warp < warps; ++warp) {
      values[i] = combine(values[i], of_warps[i][first + warp]);
    }
  }
  // The next call writes to the same memory.
  __syncthreads();
}

__device__ __forceinline__ float block_sum(float value) {
  float values[] = {value};
  block_reduce(values, Plus{});
  return values[0];
}

__device__ __forceinline__ float block_max(float value) {
  float values[] = {value};
  block_reduce(values, Larger{});
  return values[0];
}

constexpr int kTotalThreads = 512;

// The sum of an array, by one block of kTotalThreads.
__device__ __forceinline__ float block_total(const float* values, int64_t count) {
  float sum = 0;
#pragma unroll 8
  for (int64_t i = threadIdx.x; i < count; i += kTotalThreads) {
    sum += values[i];
  }
  return block_sum(sum);
}

}  // namespace rtrain::kernels::cuda
