#include <ATen/TensorOperators.h>
#include <ATen/ops/scalar_tensor.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "kernels/optimizer.h"
#include "ops/both_paths.h"
#include "ops/optimizer_kernels.h"
#include "ops/paths.h"
#include "support/cuda_device.h"

namespace rtrain::test {
namespace {

// More arrays than one launch takes, with odd sizes and addresses, and one that is empty.
Tensors many_arrays(at::Device device, uint64_t seed, int count = 60) {
  seed_torch(seed);
  std::vector<int64_t> sizes = {17, 1, 0, 1000, 2 * kernels::kArrayPiece + 3};
  sizes.resize(count, 9);
  Tensors arrays;
  for (size_t i = 0; i < sizes.size(); ++i) {
    arrays.push_back(normal({sizes[i] + 1}).to(device).narrow(0, int64_t(i % 2), sizes[i]));
  }
  return arrays;
}

at::Tensor number_on(at::Device device, double value) { return at::scalar_tensor(value, at::kFloat).to(device); }

ops::AdamTensors many_parameters(at::Device device) {
  ops::AdamTensors tensors{
      many_arrays(device, 1),         many_arrays(device, 2), many_arrays(device, 3), many_arrays(device, 4), {},
      {many_arrays(device, 5), 0.125}};
  for (size_t i = 0; i < tensors.parameters.size(); ++i) {
    tensors.second_moments[i].abs_().add_(0.01);
    tensors.steps.push_back(number_on(device, double(i * i)));
    const at::Tensor cast = tensors.parameters[i].to(i % 3 == 0 ? at::kBFloat16 : at::kHalf);
    tensors.followers.casts.push_back(i % 5 == 1 ? at::Tensor() : cast);
  }
  return tensors;
}

void check_same_arrays(const Tensors& actual, const Tensors& expected, double tolerance) {
  for (size_t i = 0; i < actual.size(); ++i) {
    INFO("array " << i);
    CHECK(relative_error(actual[i], expected[i]) <= tolerance);
  }
}

TEST_CASE("the CUDA kernel for Adam, the moving average and the 16-bit copies matches its twin", "[cuda]") {
  const at::Device device = cuda_device();
  const bool decoupled = GENERATE(false, true);
  const double skip = GENERATE(0, 1);
  const ops::AdamSettings settings{0.1, decoupled ? 0.9 : 0, 0.999, 1e-8, 0.05, decoupled};
  const auto updated = [&](at::Device where) {
    ops::AdamTensors tensors = many_parameters(where);
    ops::adam_update(tensors, settings, number_on(where, 2.5), number_on(where, skip));
    ops::update_followers(tensors.parameters, tensors.followers, number_on(where, skip));
    return tensors;
  };
  ops::global_norm({number_on(device, 1)});
  const LaunchedTasks launched;
  const ops::AdamTensors found = updated(device);
  CHECK(launched.count(kernels::AdamTask::kName) == 2);

  const ops::PlainPaths plain;
  const ops::AdamTensors expected = skip == 1 ? many_parameters(at::kCPU) : updated(at::kCPU);
  const double tolerance = skip == 1 ? 0 : 2e-6;
  check_same_arrays(found.parameters, expected.parameters, tolerance);
  check_same_arrays(found.first_moments, expected.first_moments, tolerance);
  check_same_arrays(found.second_moments, expected.second_moments, tolerance);
  check_same_arrays(found.followers.averages, expected.followers.averages, tolerance);
  check_same_arrays(found.steps, expected.steps, 0);
  for (size_t i = 0; i < found.parameters.size(); ++i) {
    const at::Tensor& cast = found.followers.casts[i];
    CHECK((!cast.defined() || cast.cpu().equal(found.parameters[i].cpu().to(cast.scalar_type()))));
  }
}

TEST_CASE("the CUDA kernels for the global norm and for clipping match their twins, and keep nan", "[cuda]") {
  const at::Device device = cuda_device();
  const Tensors found = many_arrays(device, 1, 200), expected = many_arrays(at::kCPU, 1, 200);
  ops::global_norm({number_on(device, 1)});
  const LaunchedTasks launched;
  CHECK(relative_error(ops::global_norm(found), ops::global_norm(expected)) < 1e-6);
  found[3][999].fill_(INFINITY);
  expected[3][999].fill_(INFINITY);
  CHECK(std::isinf(ops::global_norm(found).item<double>()));
  ops::clip_values(found, number_on(device, 0.5));
  ops::clip_values(expected, number_on(at::kCPU, 0.5));
  check_same_arrays(found, expected, 0);

  found.back()[8].fill_(NAN);
  ops::clip_values({found.back()}, number_on(device, 0.5));
  CHECK(std::isnan(ops::global_norm({found.back()}).item<double>()));
  CHECK(launched.count(kernels::GlobalNormTask::kName) == 3);
  CHECK(launched.count(kernels::ClipValuesTask::kName) == 2);
}

}  // namespace
}  // namespace rtrain::test
