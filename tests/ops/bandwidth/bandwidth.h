#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string_view>
#include <vector>

// Benchmarks of single CUDA kernels. Each is a test case with the tags [cuda][bandwidth]. As a test it runs once, at a
// small size. If RTRAIN_BANDWIDTH_FILE names a file, it runs at the size of a real model and appends its times there.
namespace rtrain::test {

// What all launches of one task have to read and write, at least, in one run of the work.
struct Traffic {
  std::string_view task;
  int64_t bytes;
};

class Bandwidth {
 public:
  // Skips the test if there is no GPU and no stand-in.
  Bandwidth();

  at::Device device() const { return device_; }
  int64_t size(int64_t real, int64_t small) const;
  // On the device, between -1 and 1.
  at::Tensor random(at::IntArrayRef sizes, at::ScalarType type = at::kBFloat16) const;

  // Runs `work` several times and times only these tasks, each with a cold cache. Fails if one is not launched.
  void measure(const std::vector<Traffic>& traffic, const std::function<void()>& work) const;

  // For `work`: the backward pass from `result` to `inputs`.
  static void backward(const at::Tensor& result, const std::vector<at::Tensor>& inputs);

 private:
  at::Device device_;
};

}  // namespace rtrain::test
