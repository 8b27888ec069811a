#include "kernels/cuda/launch.cuh"
#include "stand_in/self_test/sample_kernels.h"

namespace rtrain::test {
namespace {

using kernels::cuda::dynamic_shared;
using kernels::cuda::Grid;

constexpr unsigned kAllLanes = ~0U;

__device__ float mirror(float* shared, bool with_barrier) {
  shared[threadIdx.x] = threadIdx.x;
  if (with_barrier) {
    __syncthreads();
  }
  return shared[kSampleThreads - 1 - threadIdx.x];
}

// Each of four shuffles gives a digit.
__device__ float shuffles() {
  const int own = threadIdx.x % 8;
  return 1000 * __shfl_sync(kAllLanes, own, 3, 8) + 100 * __shfl_up_sync(kAllLanes, own, 2, 8) +
         10 * __shfl_down_sync(kAllLanes, own, 1, 4) + __shfl_xor_sync(kAllLanes, own, 5);
}

// The two halves of a warp vote in different places.
__device__ float votes() {
  const int in_block = __syncthreads_count(threadIdx.x < 40);
  if (threadIdx.x % warpSize < 16) {
    return in_block + __popc(__ballot_sync(0xffff, threadIdx.x % 2 == 0));
  }
  return in_block - __all_sync(0xffff0000, threadIdx.x > warpSize);
}

__device__ float value_of(Sample sample, const float* values) {
  __shared__ float shared[kSampleThreads];
  switch (sample) {
    case Sample::mirror:
    case Sample::mirror_without_barrier:
      return mirror(shared, sample == Sample::mirror);
    case Sample::mirror_in_dynamic_memory:
    case Sample::past_dynamic_memory:
      return mirror(dynamic_shared<float>() + (sample == Sample::past_dynamic_memory ? 1 : 0), true);
    case Sample::unwritten_shared_memory:
      return threadIdx.x % 2 == 0 ? shared[threadIdx.x] : dynamic_shared<float>()[threadIdx.x];
    case Sample::shuffles:
      return shuffles();
    case Sample::votes:
      return votes();
    case Sample::divergent_shuffle:
      if (threadIdx.x != 5) {
        __shfl_xor_sync(kAllLanes, 1, 1);
      }
      return mirror(shared, true);
    case Sample::shuffle_from_returned_lane:
      return threadIdx.x == 5 ? 0 : __shfl_xor_sync(kAllLanes, 1, 1);
    case Sample::return_before_barrier:
      return threadIdx.x == 5 ? 0 : mirror(shared, true);
    case Sample::two_barriers:
      return threadIdx.x < warpSize ? __syncthreads_or(1) : mirror(shared, true);
    case Sample::misaligned_load: {
      const float4 four = *reinterpret_cast<const float4*>(values + 2);
      return four.x + four.w;
    }
    default:
      return 0;
  }
}

__global__ void sample_kernel(Sample sample, float* values) {
  values[threadIdx.x + (sample == Sample::past_the_end ? 1 : 0)] = value_of(sample, values);
}

__global__ void table_kernel(const float* const* table, float* values) { values[threadIdx.x] = (*table)[threadIdx.x]; }

}  // namespace

void run_sample(Sample sample, float* values) {
  const Grid grid{dim3(1, sample == Sample::too_many_blocks ? 65536 : 1),
                  dim3(kSampleThreads, sample == Sample::too_many_threads ? 17 : 1),
                  sample == Sample::too_much_shared_memory ? 49 << 10 : kSampleThreads * sizeof(float)};
  kernels::cuda::launch("sample", &sample_kernel, grid, {}, sample, values);
}

void copy_through_table(const int64_t* table, float* values) {
  kernels::cuda::launch("table", &table_kernel, {1, kSampleThreads}, {}, reinterpret_cast<const float* const*>(table),
                        values);
}

}  // namespace rtrain::test
