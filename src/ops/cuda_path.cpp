#include "ops/cuda_path.h"

#include <c10/util/ScopeExit.h>

#include <chrono>
#include <map>
#include <mutex>
#include <tuple>
#include <utility>

#include "base/log.h"
#include "kernels/cuda_kernels.h"
#include "ops/paths.h"
#include "ops/self_check.h"

#ifdef RTRAIN_HAS_CUDA
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>
#endif

namespace rtrain::ops {
namespace {

// The path whose trial this thread is running, if any.
thread_local const CudaPath* path_on_trial = nullptr;

const char* name_of_float_type(at::ScalarType type) {
  return type == at::kFloat ? "float32" : type == at::kHalf ? "float16" : "bfloat16";
}

bool is_capturing_graph() {
#ifdef RTRAIN_HAS_CUDA
  return c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None;
#else
  return false;
#endif
}

bool passes_self_check(std::string_view name, CudaPath::Trial trial, at::Device device, at::ScalarType type) {
  const auto start = std::chrono::steady_clock::now();
  if (const std::optional<std::string> problem = find_disagreement(trial, at::device(device).dtype(type))) {
    log::warning("the CUDA kernel '{}' is turned off for {} on {}, as it disagrees with its plain twin: {}", name,
                 name_of_float_type(type), device.str(), problem->substr(0, problem->find('\n')));
    return false;
  }
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  log::detail("the CUDA kernel '{}' passed its self-check for {} on {} in {:.3f} s", name, name_of_float_type(type),
              device.str(), taken.count());
  return true;
}

}  // namespace

bool CudaPath::takes(const at::Tensor& x) const {
  if (!x.is_cuda() || x.numel() == 0 || !kernels::has_cuda_kernels() || plain_paths_wanted()) {
    return false;
  }
  const at::ScalarType type = x.scalar_type();
  if (type != at::kFloat && type != at::kBFloat16 && type != at::kHalf) {
    return false;
  }
  if (path_on_trial == this) {
    return true;
  }

  // Recursive, because a trial may use other paths, which then have their own trials first.
  static std::recursive_mutex mutex;
  static std::map<std::tuple<const CudaPath*, at::DeviceIndex, at::ScalarType>, bool> verdicts;
  const std::scoped_lock lock(mutex);
  const std::tuple key(this, x.device().index(), type);
  if (const auto known = verdicts.find(key); known != verdicts.end()) {
    return known->second;
  }
  // A trial waits for the device, which would ruin the capture. Its warm-up has normally settled all paths.
  if (is_capturing_graph()) {
    return false;
  }
  // The trials that this one starts must not lean on it.
  verdicts[key] = false;
  const auto restore = c10::make_scope_exit([outer = std::exchange(path_on_trial, this)] { path_on_trial = outer; });
  try {
    return verdicts[key] = passes_self_check(name_, trial_, x.device(), type);
  } catch (...) {
    verdicts.erase(key);
    throw;
  }
}

void launch_on_current_stream(std::string_view name, const void* task, [[maybe_unused]] c10::Device device) {
#ifdef RTRAIN_HAS_CUDA
  const c10::cuda::CUDAGuard guard(device);
  kernels::launch_cuda_task(name, task, {c10::cuda::getCurrentCUDAStream(device.index()).stream()});
#else
  kernels::launch_cuda_task(name, task, {});
#endif
}

}  // namespace rtrain::ops
