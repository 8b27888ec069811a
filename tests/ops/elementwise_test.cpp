#include <ATen/TensorOperators.h>
#include <ATen/ops/linspace.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/scalar_tensor.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "ops/activation.h"
#include "ops/both_paths.h"
#include "ops/dropout.h"
#include "ops/norm.h"
#include "ops/optimizer_kernels.h"
#include "ops/paths.h"

namespace rtrain::test {
namespace {

using ops::Activation;

double mean_of(const at::Tensor& x) { return x.to(at::kDouble).mean().item<double>(); }

TEST_CASE("activations match the plain path, alone and gated") {
  const std::string name = GENERATE("relu", "relu_square", "gelu", "swish", "sigmoid", "tanh", "identity");
  CAPTURE(name);
  const Activation activation = ops::activations().at(name);
  seed_torch(1);
  check_against_plain([&](const Tensors& t) { return ops::activate(t[0], activation); }, {normal({3, 301, 21}, 3)}, 1);
  check_against_plain([&](const Tensors& t) { return ops::activate_gated(t[0], activation, Activation::sigmoid); },
                      {normal({9, 26}, 3)}, 1);
  check_against_plain([&](const Tensors& t) { return ops::activate_gated(t[0], Activation::swish, activation); },
                      {normal({9, 6}, 3)}, 1);
}

TEST_CASE("activations are accurate from tiny to huge inputs, and keep nan") {
  const auto activation = GENERATE(Activation::relu, Activation::relu_square, Activation::gelu, Activation::swish,
                                   Activation::sigmoid, Activation::tanh);
  const double range = GENERATE(1e-3, 0.3, 10.0, 200.0, 1e15);
  CAPTURE(activation, range);
  const at::Tensor x = at::linspace(-range, range, 2001);
  CHECK(ops::activate(x, activation)
            .to(at::kDouble)
            .allclose(ops::activate(x.to(at::kDouble), activation), 2e-6, std::min(range, 1.0) * 5e-7));
  CHECK(ops::activate(x * NAN, activation).isnan().all().item<bool>());
  CHECK(ops::activate((x * NAN).to(at::kBFloat16), activation).isnan().all().item<bool>());
}

TEST_CASE("dropout drops at its rate, independently along rows, columns and keys") {
  const double rate = GENERATE(0.1, 0.5);
  const at::Tensor ones = at::ones({1000, 501});
  const at::Tensor y = ops::dropout(ones, {.rate = rate, .key = 1});
  const at::Tensor dropped = y == 0;
  CHECK(std::abs(mean_of(dropped) - rate) < 0.003);
  CHECK(relative_error(y.max(), at::scalar_tensor(1 / (1 - rate))) < 1e-6);
  const auto both = [&](const at::Tensor& other) {
    return std::abs(mean_of(dropped.logical_and(other)) - rate * rate);
  };
  CHECK(both(ops::dropout(ones, {.rate = rate, .key = 2}) == 0) < 0.003);
  for (const int64_t shift : {1, 2, 8, 64}) {
    CHECK(both(dropped.roll(shift, 0)) < 0.003);
    CHECK(both(dropped.roll(shift, 1)) < 0.003);
  }
}

TEST_CASE("a shared mask is the same in all rows") {
  const at::Tensor y = ops::dropout(at::ones({5, 4001}), {0.25, true});
  CHECK(y.equal(y[0].expand_as(y)));
  CHECK(std::abs(mean_of(y == 0) - 0.25) < 0.03);
}

TEST_CASE("dropout's gradient has the same mask, whatever the number of threads") {
  const at::Tensor x = at::ones({700, 77}).requires_grad_();
  const at::Tensor y = ops::dropout(x, {0.3});
  const Threads threads(3);
  y.sum().backward();
  CHECK(x.grad().equal(y));
  CHECK(ops::dropout(x, {0.3}).equal(y));
}

TEST_CASE("a residual with dropout matches the plain path") {
  const auto dropout =
      GENERATE(ops::Dropout{}, ops::Dropout{0.2, false}, ops::Dropout{0.2, true}, ops::Dropout{1, false});
  const int64_t rows = GENERATE(0, 1, 900);
  seed_torch(5);
  check_against_plain([&](const Tensors& t) { return ops::add_residual(t[0], {t[1], dropout, 0.5}); },
                      {normal({rows, 29}), normal({rows, 29})}, 2);
}

TEST_CASE("norms match the plain path") {
  const auto norm = GENERATE(&ops::layer_norm, &ops::rms_norm);
  const auto [rows, size] = GENERATE(table<int64_t, int64_t>({{0, 4}, {1, 3}, {5, 16}, {600, 45}}));
  const bool with_bias = GENERATE(false, true);
  CAPTURE(rows, size, with_bias);
  seed_torch(6);
  check_against_plain([&](const Tensors& t) { return norm(t[0], t[1], t[2], 1e-6); },
                      {normal({rows, size}) + 3, normal({size}), with_bias ? normal({size}) : at::Tensor()}, 1);
}

ops::AdamTensors adam_tensors() {
  seed_torch(7);
  ops::AdamTensors tensors;
  for (const int64_t size : {1, 13, 40003}) {
    tensors.parameters.push_back(normal({size}).requires_grad_());
    tensors.gradients.push_back(normal({size}));
    tensors.first_moments.push_back(normal({size}));
    tensors.second_moments.push_back(normal({size}).square() + 0.1);
    tensors.steps.push_back(at::scalar_tensor(size % 5 - 1, at::kFloat));
  }
  return tensors;
}

void check_same_state(const ops::AdamTensors& actual, const ops::AdamTensors& expected, double tolerance) {
  for (size_t i = 0; i < actual.parameters.size(); ++i) {
    CHECK(relative_error(actual.parameters[i], expected.parameters[i]) <= tolerance);
    CHECK(relative_error(actual.first_moments[i], expected.first_moments[i]) <= tolerance);
    CHECK(relative_error(actual.second_moments[i], expected.second_moments[i]) <= tolerance);
    CHECK(actual.steps[i].equal(expected.steps[i]));
  }
}

TEST_CASE("Adam matches ATen's fused update, and a skipped one changes nothing") {
  const ops::AdamSettings settings{0.1, 0.9, 0.98, 1e-8, 0.05, GENERATE(false, true)};
  const float skip = GENERATE(0.0F, 1.0F);
  const auto updated = [&] {
    ops::AdamTensors tensors = adam_tensors();
    ops::adam_update(tensors, settings, at::scalar_tensor(2.5, at::kFloat), at::scalar_tensor(skip, at::kFloat));
    return tensors;
  };
  const Threads threads(3);
  const ops::AdamTensors fast = updated();
  const ops::PlainPaths plain;
  check_same_state(fast, updated(), 1e-6);
  CHECK(fast.steps[0].item<float>() == 1 - skip);
  if (skip == 1) {
    check_same_state(fast, adam_tensors(), 0);
  }
}

TEST_CASE("the global norm matches the plain path and keeps nan") {
  const Tensors gradients = adam_tensors().gradients;
  const at::Tensor fast = ops::global_norm(gradients);
  CHECK(ops::global_norm({}).item<float>() == 0);
  CHECK(std::isnan(ops::global_norm({gradients[2], gradients[0] * NAN}).item<float>()));
  const ops::PlainPaths plain;
  CHECK(relative_error(fast, ops::global_norm(gradients)) < 1e-6);
}

}  // namespace
}  // namespace rtrain::test
