#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>
#include <vector>

namespace rtrain::ops {

// The fast path of one operation on a GPU: its kernels, forward and backward. Make it a constant beside the operation.
class CudaPath {
 public:
  // Runs the operation on small, fixed inputs with these options, and gives its results and gradients.
  using Trial = std::vector<at::Tensor> (*)(const at::TensorOptions& options);

  CudaPath(std::string_view name, Trial trial) noexcept : name_(name), trial_(trial) {}

  // Whether to take this path for `x`: not empty, on a GPU, in float32, bfloat16 or float16, and the plain paths are
  // not asked for. The first call for a device and type runs the trial there, and on the plain paths of the CPU. If
  // they disagree, it warns, and the answer is no from then on.
  bool takes(const at::Tensor& x) const;

 private:
  std::string_view name_;
  Trial trial_;
};

// For trials: values between -1 and 1 that depend on `seed` alone, so that no random generator moves.
at::Tensor trial_input(at::IntArrayRef sizes, const at::TensorOptions& options, uint64_t seed);
// For trials: `result`, followed by the gradient of a fixed weighted sum of it for each of `inputs`.
std::vector<at::Tensor> with_gradients(const at::Tensor& result, at::TensorList inputs);

void launch_on_current_stream(std::string_view name, const void* task, c10::Device device);

// Starts the CUDA kernels of a task on the device's current stream.
template <typename Task>
void launch(const Task& task, c10::Device device) {
  launch_on_current_stream(Task::kName, &task, device);
}

}  // namespace rtrain::ops
