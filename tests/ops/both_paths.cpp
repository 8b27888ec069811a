#include "ops/both_paths.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/randn.h>
#include <omp.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>

#include "ops/paths.h"
#include "support/cuda_device.h"

namespace rtrain::test {
namespace {

void check_close(const Tensors& actual, const Tensors& expected, double tolerance) {
  REQUIRE(actual.size() == expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    INFO((i == 0 ? std::string("the result") : "the gradient of defined input " + std::to_string(i - 1)));
    REQUIRE(actual[i].sizes() == expected[i].sizes());
    CHECK(relative_error(actual[i], expected[i]) <= tolerance);
  }
}

Tensors on_plain_paths(const Operation& operation, const Tensors& inputs) {
  const ops::PlainPaths plain;
  return result_and_gradients(operation, inputs);
}

Tensors with_first_as(at::ScalarType type, size_t count, Tensors inputs) {
  for (size_t i = 0; i < count; ++i) {
    inputs[i] = inputs[i].defined() ? inputs[i].to(type) : inputs[i];
  }
  return inputs;
}

}  // namespace

void seed_torch(uint64_t seed) {
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  generator.set_current_seed(seed);
}

at::Tensor normal(at::IntArrayRef sizes, double deviation) { return at::randn(sizes) * deviation; }

double relative_error(const at::Tensor& actual, const at::Tensor& expected) {
  if (expected.numel() == 0) {
    return 0;
  }
  const at::Tensor wanted = expected.cpu().to(at::kDouble);
  return (actual.cpu().to(at::kDouble) - wanted).abs().max().item<double>() /
         std::max(wanted.abs().max().item<double>(), 1.0);
}

Tensors result_and_gradients(const Operation& operation, const Tensors& inputs) {
  Tensors leaves(inputs.size());
  std::ranges::transform(inputs, leaves.begin(),
                         [](const at::Tensor& x) { return x.defined() ? x.clone().requires_grad_() : x; });
  const at::Tensor result = operation(leaves);
  seed_torch(8);
  (result * normal(result.sizes()).to(result.device())).sum().backward();

  Tensors all = {result.detach()};
  for (const at::Tensor& leaf : leaves) {
    if (leaf.defined()) {
      all.push_back(leaf.grad().defined() ? leaf.grad() : leaf.new_zeros(leaf.sizes()));
    }
  }
  return all;
}

void check_against_plain(const Operation& operation, const Tensors& inputs, size_t bfloat16_inputs) {
  const Threads one(1);
  const Tensors expected = on_plain_paths(operation, inputs);
  const Tensors fast = result_and_gradients(operation, inputs);
  check_close(fast, expected, 2e-5);
  {
    INFO("on three threads");
    const Threads three(3);
    const Tensors threaded = result_and_gradients(operation, inputs);
    check_close(threaded, expected, 2e-5);
    check_close(result_and_gradients(operation, inputs), threaded, 0);
  }
  {
    INFO("without gradients");
    const at::NoGradGuard no_grad;
    check_close({operation(inputs)}, {fast[0]}, 0);
  }
  INFO("in bfloat16");
  const Tensors in_bfloat16 = with_first_as(at::kBFloat16, bfloat16_inputs, inputs);
  const Tensors fast_in_bfloat16 = result_and_gradients(operation, in_bfloat16);
  check_close(fast_in_bfloat16, on_plain_paths(operation, with_first_as(at::kFloat, bfloat16_inputs, in_bfloat16)),
              0.03);
  CHECK(fast_in_bfloat16[0].scalar_type() == on_plain_paths(operation, in_bfloat16)[0].scalar_type());
}

void check_cuda_kernels(const Operation& operation, const Tensors& inputs, size_t typed_inputs,
                        const std::vector<std::string_view>& tasks) {
  const at::Device device = cuda_device();
  for (const auto& [type, tolerance] : {std::pair(at::kFloat, 5e-5), {at::kBFloat16, 0.03}, {at::kHalf, 0.004}}) {
    INFO("in " << type);
    const Tensors typed = with_first_as(type, typed_inputs, inputs);
    Tensors on_device = typed;
    for (at::Tensor& x : on_device) {
      x = x.defined() ? x.to(device) : x;
    }
    const Tensors found = result_and_gradients(operation, on_device);
    check_close(found, on_plain_paths(operation, with_first_as(at::kFloat, typed_inputs, typed)), tolerance);
    // The first run has also launched the kernels of the self-checks.
    const LaunchedTasks launched;
    check_close(result_and_gradients(operation, on_device), found, 0);
    for (const std::string_view task : tasks) {
      INFO(task);
      CHECK(launched.count(task) > 0);
    }
  }
}

Threads::Threads(int count) : previous_(at::get_num_threads()) { omp_set_num_threads(count); }
Threads::~Threads() { omp_set_num_threads(previous_); }

}  // namespace rtrain::test
