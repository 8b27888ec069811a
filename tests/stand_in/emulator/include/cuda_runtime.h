#pragma once

// Takes the place of CUDA's header, so that a host compiler builds .cu files for the emulator. It has the part of CUDA
// that the project's kernels may use.

#include <cassert>
#include <cstddef>
#include <type_traits>
#include <utility>
#include <vector>

#include "stand_in/emulator/emulator.h"
#include "stand_in/emulator/include/device_functions.h"
#include "stand_in/emulator/include/device_launch_parameters.h"
#include "stand_in/emulator/include/math_functions.h"
#include "stand_in/emulator/include/vector_types.h"

// NOLINTBEGIN(bugprone-reserved-identifier)
#define __host__
#define __device__
#define __global__
#define __constant__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ thread_local
// NOLINTEND(bugprone-reserved-identifier)

using cudaStream_t = struct CUstream_st*;

enum cudaError_t { cudaSuccess, cudaErrorLaunchFailure };

inline const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaSuccess ? "no error" : rtrain::emulator::last_fault().c_str();
}

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

namespace rtrain::emulator {

template <typename T>
std::vector<std::byte> bytes_without_padding(T argument) {
  static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= alignof(std::max_align_t));
  // Padding often holds the rest of some old pointer. clang-tidy does not know this built-in.
#if __has_builtin(__builtin_clear_padding)
  __builtin_clear_padding(&argument);
#endif
  return bytes_at(static_cast<const void*>(&argument), sizeof(T));
}

template <typename... Parameters>
void call_kernel(const Launch& launch) {
  [&]<size_t... kIndices>(std::index_sequence<kIndices...>) {
    reinterpret_cast<void (*)(Parameters...)>(launch.kernel)(
        *reinterpret_cast<const Parameters*>(launch.arguments[kIndices].data())...);
  }(std::index_sequence_for<Parameters...>());
}

template <typename... Parameters, typename... Arguments>
cudaError_t launch_kernel(const char* name, const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                          const Arguments&... arguments) {
  const Launch launch{.name = name,
                      .blocks = config->gridDim,
                      .threads = config->blockDim,
                      .shared_bytes = config->dynamicSmemBytes,
                      .kernel = reinterpret_cast<void (*)()>(kernel),
                      .arguments = {bytes_without_padding<Parameters>(arguments)...},
                      .call = &call_kernel<Parameters...>};
  return run(launch) ? cudaSuccess : cudaErrorLaunchFailure;
}

}  // namespace rtrain::emulator

// A macro, to pick up the kernel's `name` from launch() in launch.cuh, its only caller.
#define cudaLaunchKernelEx(...) rtrain::emulator::launch_kernel(name, __VA_ARGS__)
