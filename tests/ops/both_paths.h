#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string_view>
#include <vector>

#include "ops/differentiable.h"

// Compares a fast path with the plain one.
namespace rtrain::test {

using ops::Tensors;
using Operation = std::function<at::Tensor(const Tensors&)>;

// Seeds LibTorch's generator.
void seed_torch(uint64_t seed);
// Normal floats with that standard deviation, from LibTorch's generator.
at::Tensor normal(at::IntArrayRef sizes, double deviation = 1);

// The largest difference, as a share of the largest expected magnitude or of 1. NaN if either holds one.
double relative_error(const at::Tensor& actual, const at::Tensor& expected);

// The result, and the gradient of a random weighted sum of it for each defined input.
Tensors result_and_gradients(const Operation& operation, const Tensors& inputs);

// Checks the result and all gradients against the plain path in float32: on one thread and on three, without
// gradients, and with the first `bfloat16_inputs` inputs in bfloat16.
void check_against_plain(const Operation& operation, const Tensors& inputs, size_t bfloat16_inputs);

// Checks the result and all gradients on the CUDA device against the CPU's plain path in float32, with the first
// `typed_inputs` inputs in each of the three types. Each of `tasks` must have run, and a second run must give the same
// bits.
void check_cuda_kernels(const Operation& operation, const Tensors& inputs, size_t typed_inputs,
                        const std::vector<std::string_view>& tasks);

// Sets the number of threads while it lives.
class Threads {
 public:
  explicit Threads(int count);
  ~Threads();

 private:
  int previous_;
};

}  // namespace rtrain::test
