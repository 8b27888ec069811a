#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <stdexcept>
#include <string>

#include "kernels/cuda_kernels.h"

namespace rtrain::kernels::cuda {

struct Grid {
  dim3 blocks;
  dim3 threads;
  // The size of dynamic_shared(), up to 48 KiB.
  size_t shared_bytes = 0;
};

extern __shared__ __align__(16) unsigned char dynamic_shared_memory[];

// The block's Grid::shared_bytes of shared memory.
template <typename T>
__device__ T* dynamic_shared() {
  return reinterpret_cast<T*>(dynamic_shared_memory);
}

// The one way in which kernels start. `name` is for errors and logs. A grid without blocks does nothing.
template <typename... Parameters, typename... Arguments>
void launch(const char* name, void (*kernel)(Parameters...), const Grid& grid, CudaStream stream,
            const Arguments&... arguments) {
  if (grid.blocks.x == 0 || grid.blocks.y == 0 || grid.blocks.z == 0) {
    return;
  }
  cudaLaunchConfig_t config = {};
  config.gridDim = grid.blocks;
  config.blockDim = grid.threads;
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = static_cast<cudaStream_t>(stream.handle);
  const cudaError_t status = cudaLaunchKernelEx(&config, kernel, arguments...);
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("CUDA error in the kernel ") + name + ": " + cudaGetErrorString(status));
  }
}

}  // namespace rtrain::kernels::cuda
