#include "kernels/cuda_kernels.h"

#include <atomic>
#include <stdexcept>
#include <string>
#include <utility>

namespace rtrain::kernels {
namespace {

struct OfferedKernel {
  CudaLauncher launch;
  std::atomic<int64_t> tasks = 0;
};

std::map<std::string_view, OfferedKernel>& offered_kernels() {
  static std::map<std::string_view, OfferedKernel> by_name;
  return by_name;
}

OfferedKernel& offered_kernel(std::string_view name) {
  const auto found = offered_kernels().find(name);
  if (found == offered_kernels().end()) {
    throw std::logic_error("this build has no CUDA kernel for " + std::string(name));
  }
  return found->second;
}

}  // namespace

void add_cuda_launcher(std::string_view name, CudaLauncher launcher) {
  const auto [entry, is_new] = offered_kernels().try_emplace(name);
  if (!is_new) {
    throw std::logic_error("two CUDA kernels have the name " + std::string(name));
  }
  entry->second.launch = std::move(launcher);
}

bool has_cuda_kernels() { return !offered_kernels().empty(); }

void launch_cuda_task(std::string_view name, const void* task, CudaStream stream) {
  OfferedKernel& kernel = offered_kernel(name);
  kernel.launch(task, stream);
  ++kernel.tasks;
}

CudaLauncher& cuda_launcher(std::string_view name) { return offered_kernel(name).launch; }

std::map<std::string_view, int64_t> cuda_task_counts() {
  std::map<std::string_view, int64_t> counts;
  for (const auto& [name, kernel] : offered_kernels()) {
    counts[name] = kernel.tasks;
  }
  return counts;
}

}  // namespace rtrain::kernels
