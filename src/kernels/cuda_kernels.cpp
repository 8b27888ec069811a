#include "kernels/cuda_kernels.h"

#include <map>
#include <stdexcept>
#include <string>
#include <utility>

namespace rtrain::kernels {
namespace {

std::map<std::string_view, CudaLauncher>& launchers() {
  static std::map<std::string_view, CudaLauncher> by_name;
  return by_name;
}

}  // namespace

void add_cuda_launcher(std::string_view name, CudaLauncher launcher) { launchers()[name] = std::move(launcher); }

bool has_cuda_kernels() { return !launchers().empty(); }

void launch_cuda_task(std::string_view name, const void* task, CudaStream stream) {
  const auto found = launchers().find(name);
  if (found == launchers().end()) {
    throw std::logic_error("this build has no CUDA kernel for " + std::string(name));
  }
  found->second(task, stream);
}

}  // namespace rtrain::kernels
