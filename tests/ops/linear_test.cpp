#include "ops/linear.h"
#include "ops/labels.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/zeros.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "ops/both_paths.h"
#include "ops/cross_entropy.h"

namespace rtrain::test {
namespace {

using Catch::Matchers::ContainsSubstring;
using ops::Activation;

TEST_CASE("a wide relu block, whose zeros are skipped, matches the plain path and keeps nan") {
  seed_torch(2);
  const Operation block = [](const Tensors& t) { return ops::feed_forward(t[0], {{t[1], t[3]}, {t[2], t[4]}}); };
  const Tensors inputs = {normal({21, 130}), normal({130, 70}, 0.1), normal({70, 130}, 0.1), normal({70}),
                          normal({130})};
  check_against_plain(block, inputs, 3);
  inputs[3][69] = NAN;
  CHECK(block(inputs).isnan().all().item<bool>());
}

TEST_CASE("a linear layer with a residual matches the plain path") {
  const bool transposed = GENERATE(false, true);
  const bool with_bias = GENERATE(false, true);
  const auto dropout = GENERATE(ops::Dropout{}, ops::Dropout{0.3, false}, ops::Dropout{0.3, true});
  seed_torch(2);
  check_against_plain(
      [&](const Tensors& t) { return ops::linear(t[0], {t[1], t[3], transposed}, {t[2], dropout, 0.5}); },
      {normal({411, 19}), normal({19, 45}).transpose(0, transposed ? 1 : 0).contiguous(), normal({411, 45}),
       with_bias ? normal({45}) : at::Tensor()},
      3);
}

TEST_CASE("a linear layer takes any leading sizes, and no rows at all") {
  const auto sizes = GENERATE(std::vector<int64_t>{5}, std::vector<int64_t>{0, 5}, std::vector<int64_t>{1, 5},
                              std::vector<int64_t>{2, 3, 5});
  seed_torch(3);
  check_against_plain([](const Tensors& t) { return ops::linear(t[0], {t[1], t[2]}); },
                      {normal(sizes), normal({5, 1}), normal({1})}, 3);
}

TEST_CASE("a feed-forward block matches the plain path, also when it leaves out dropped units") {
  const auto activation = GENERATE(Activation::relu, Activation::swish, Activation::elu);
  const auto gate = GENERATE(std::optional<Activation>(), std::optional(Activation::sigmoid));
  const auto dropout =
      GENERATE(ops::Dropout{}, ops::Dropout{0.4, false}, ops::Dropout{0.4, true}, ops::Dropout{1, true});
  CAPTURE(activation, gate.has_value(), dropout.rate, dropout.shared_by_rows);
  seed_torch(4);
  const int64_t inner = gate ? 2 * 99 : 99;
  check_against_plain(
      [&](const Tensors& t) {
        return ops::feed_forward(t[0], {{t[1], t[3]}, {t[2], t[4]}, activation, gate, dropout},
                                 {t[0], {0.2, true}, 0.5});
      },
      {normal({203, 13}), normal({13, inner}, 0.3), normal({99, 13}, 0.3), normal({inner}), normal({13})}, 3);
}

TEST_CASE("an embedding sums the gradients of a repeated label") {
  const auto sizes =
      GENERATE(std::vector<int64_t>{}, std::vector<int64_t>{0}, std::vector<int64_t>{900}, std::vector<int64_t>{4, 3});
  seed_torch(5);
  const at::Tensor labels = at::randint(700, sizes, at::kInt);
  check_against_plain([&](const Tensors& t) { return ops::embedding(labels, t[0]); }, {normal({700, 37})}, 1);
  CHECK(ops::embedding(labels, normal({700, 37})).dim() == labels.dim() + 1);
}

TEST_CASE("a label out of range is named") {
  const int label = GENERATE(-1, 6);
  const at::Tensor weight = normal({6, 6});
  const at::Tensor labels = weight.new_full({6}, label, at::kLong);
  const auto names_it = ContainsSubstring("label " + std::to_string(label) + " is out of range");
  CHECK_THROWS_WITH(ops::embedding(labels, weight), names_it);
  CHECK_THROWS_WITH(ops::cross_entropy(weight, labels, 0), names_it);
  CHECK_THROWS_WITH(ops::linear_cross_entropy(weight, {weight}, labels, 0), names_it);
}

TEST_CASE("label smoothing gives the other labels equal shares") {
  const at::Tensor logits = normal({1, 3});
  const at::Tensor p = logits.log_softmax(1)[0];
  const at::Tensor loss = ops::cross_entropy(logits, logits.new_ones({1}, at::kLong), 0.2);
  CHECK(relative_error(loss, -0.1 * p[0] - 0.8 * p[1] - 0.1 * p[2]) < 1e-6);
}

TEST_CASE("cross entropy matches the plain path") {
  const auto [rows, classes] = GENERATE(table<int64_t, int64_t>({{0, 4}, {3, 1}, {1, 8}, {300, 101}}));
  const double smoothing = GENERATE(0.0, 0.1);
  seed_torch(6);
  const at::Tensor targets = at::randint(classes, {rows}, at::kLong);
  check_against_plain([&](const Tensors& t) { return ops::cross_entropy(t[0], targets, smoothing); },
                      {normal({rows, classes}, 30)}, 1);
}

TEST_CASE("cross entropy is not finite if a logit is nan, and ignores a label that is ruled out") {
  const at::Tensor logits = normal({1, 11});
  const at::Tensor target = logits.new_zeros({1}, at::kLong);
  logits[0][9] = -INFINITY;
  CHECK(std::isfinite(ops::cross_entropy(logits, target, 0).item<float>()));
  logits[0][GENERATE(3, 10)] = NAN;
  CHECK(std::isnan(ops::cross_entropy(logits, target, 0).item<float>()));
}

TEST_CASE("the output layer fused with cross entropy matches the two apart") {
  const auto [rows, classes] = GENERATE(table<int64_t, int64_t>({{0, 4}, {7, 13}, {259, 16411}}));
  const bool shared = GENERATE(false, true);
  seed_torch(7);
  const at::Tensor targets = at::randint(classes, {rows}, at::kInt);
  const Operation fused = [&](const Tensors& t) {
    return ops::linear_cross_entropy(t[0], {t[1], t[2], shared}, targets, shared ? 0.1 : 0);
  };
  const Tensors inputs = {normal({rows, 5}), shared ? normal({classes, 5}, 0.5) : normal({5, classes}, 0.5),
                          shared ? at::Tensor() : normal({classes})};
  check_against_plain(fused, inputs, 2);

  INFO("in float64, which takes the path of other devices");
  const Tensors expected = result_and_gradients(fused, inputs);
  const Tensors in_double =
      result_and_gradients(fused, {inputs[0].to(at::kDouble), inputs[1].to(at::kDouble), inputs[2]});
  for (size_t i = 0; i < in_double.size(); ++i) {
    CHECK(relative_error(in_double[i], expected[i]) < 2e-5);
  }
}

TEST_CASE("two passes report their mean cross entropy, and train on their divergences too") {
  const auto [rows, classes] = GENERATE(table<int64_t, int64_t>({{0, 4}, {7, 13}, {259, 16411}}));
  seed_torch(8);
  const at::Tensor targets = at::randint(classes, {rows}, at::kInt);
  const Operation fused = [&](const Tensors& t) {
    return ops::consistent_linear_cross_entropy(t[0], t[1], {t[2], t[3]}, targets, 0.1, 2.5);
  };
  const Tensors inputs = {normal({rows, 5}), normal({rows, 5}), normal({5, classes}, 0.5), normal({classes})};
  check_against_plain(fused, inputs, 3);

  const auto written_out = [&](double consistency) {
    return result_and_gradients(
        [&](const Tensors& t) {
          const at::Tensor a = (t[0].mm(t[2]) + t[3]).log_softmax(1);
          const at::Tensor b = (t[1].mm(t[2]) + t[3]).log_softmax(1);
          const at::Tensor divergences = (a.exp() * (a - b)).sum() + (b.exp() * (b - a)).sum();
          return (ops::cross_entropy(a, targets, 0.1) + ops::cross_entropy(b, targets, 0.1) +
                  consistency * divergences) /
                 2;
        },
        inputs);
  };
  Tensors expected = written_out(2.5);
  expected[0] = written_out(0)[0];
  const Tensors found = result_and_gradients(fused, inputs);
  for (size_t i = 0; i < found.size(); ++i) {
    CHECK(relative_error(found[i], expected[i]) < 1e-4);
  }
}

TEST_CASE("in float16 the loss scale saves the gradients of unlikely labels") {
  const at::Tensor x = at::ones({1, 1}, at::kHalf);
  const at::Tensor weight = at::zeros({1, 2}, at::kHalf);
  weight[0][1] = -20;
  weight.requires_grad_();
  (ops::linear_cross_entropy(x, {weight}, at::zeros({1}, at::kLong), 0) * 65536).backward();
  CHECK(std::abs(weight.grad()[0][1].item<double>() / (65536 * std::exp(-20.0)) - 1) < 0.01);
}

}  // namespace
}  // namespace rtrain::test
