#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string_view>

// The CUDA kernels of this executable, by the name of their task. A build without CUDA has none.
//
// A task is a plain struct with a `static constexpr std::string_view kName`. It points to its inputs, and to outputs
// and work space that the caller owns.
namespace rtrain::kernels {

struct CudaStream {
  // A cudaStream_t.
  void* handle = nullptr;
};

// Puts a task's kernels on the stream. It neither allocates nor waits, so a CUDA graph can record it.
using CudaLauncher = std::function<void(const void* task, CudaStream stream)>;

void add_cuda_launcher(std::string_view name, CudaLauncher launcher);
bool has_cuda_kernels();
void launch_cuda_task(std::string_view name, const void* task, CudaStream stream);

// For tests and benchmarks, which may wrap it.
CudaLauncher& cuda_launcher(std::string_view name);
// For every kernel, how many tasks it has been given so far.
std::map<std::string_view, int64_t> cuda_task_counts();

// A constant of this type in a .cu file offers its kernel.
template <typename Task>
struct CudaKernel {
  explicit CudaKernel(void (*launch)(const Task&, CudaStream)) {
    add_cuda_launcher(Task::kName, [launch](const void* task, CudaStream stream) {
      launch(*static_cast<const Task*>(task), stream);
    });
  }
};

}  // namespace rtrain::kernels
