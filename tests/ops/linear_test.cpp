#include "ops/linear.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/randint.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "kernels/product.h"
#include "ops/both_paths.h"
#include "ops/cross_entropy.h"

namespace rtrain::test {
namespace {

using Catch::Matchers::ContainsSubstring;
using ops::Activation;

kernels::Factor factor_of(const at::Tensor& x) { return {x.const_data_ptr<float>(), x.stride(0), x.stride(1)}; }

at::Tensor matrix(int64_t rows, int64_t columns, bool transposed) {
  return transposed ? normal({columns, rows}).t() : normal({rows, columns});
}

TEST_CASE("the blocked product equals ATen's at every edge of a tile and block") {
  const auto [rows, columns, depth] = GENERATE(table<int64_t, int64_t, int64_t>(
      {{1, 1, 1}, {2, 7, 3}, {3, 8, 9}, {4, 25, 8}, {5, 63, 17}, {55, 300, 5}, {13, 33, 530}, {101, 270, 260}}));
  const bool transpose_a = GENERATE(false, true);
  const bool transpose_b = GENERATE(false, true);
  CAPTURE(rows, columns, depth, transpose_a, transpose_b);
  seed_torch(1);
  const at::Tensor a = matrix(rows, depth, transpose_a);
  const at::Tensor b = matrix(depth, columns, transpose_b);
  const at::Tensor bias = normal({columns});
  const auto product_on = [&](int count, int64_t m, int64_t n, int64_t k) {
    const Threads threads(count);
    at::Tensor result = a.new_full({m, n}, NAN);
    kernels::multiply(factor_of(a), factor_of(b), {m, n, k, result.data_ptr<float>(), n, bias.const_data_ptr<float>()});
    return result;
  };

  const at::Tensor result = product_on(1, rows, columns, depth);
  CHECK(relative_error(result, a.mm(b) + bias) < 1e-5);
  CHECK(product_on(4, rows, columns, depth).equal(result));
}

TEST_CASE("the sparse product equals the dense one") {
  const int64_t rows = GENERATE(1, 203);
  const int64_t columns = GENERATE(5, 321);
  const int64_t depth = GENERATE(1, 64, 139);
  const bool transposed = GENERATE(false, true);
  CAPTURE(rows, columns, depth, transposed);
  seed_torch(1);
  const Threads threads(GENERATE(1, 3));
  const at::Tensor a = matrix(rows, depth, transposed).relu_();
  const at::Tensor b = matrix(depth, columns, !transposed);
  const at::Tensor bias = normal({columns});
  const at::Tensor result = matrix(rows, columns, transposed);
  kernels::multiply_sparse(factor_of(a), factor_of(b),
                           {rows, columns, depth, result.data_ptr<float>(), transposed ? rows : columns,
                            transposed ? nullptr : bias.const_data_ptr<float>()},
                           transposed);
  CHECK(relative_error(result, transposed ? a.mm(b) : a.mm(b) + bias) < 1e-5);
}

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
      {normal({411, 19}), matrix(19, 45, false).transpose(0, transposed ? 1 : 0).contiguous(), normal({411, 45}),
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
  const auto activation = GENERATE(Activation::kRelu, Activation::kSwish, Activation::kElu);
  const auto gate = GENERATE(std::optional<Activation>(), std::optional(Activation::kSigmoid));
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
  const Tensors wide = result_and_gradients(fused, {inputs[0].to(at::kDouble), inputs[1].to(at::kDouble), inputs[2]});
  for (size_t i = 0; i < wide.size(); ++i) {
    CHECK(relative_error(wide[i], expected[i]) < 2e-5);
  }
}

}  // namespace
}  // namespace rtrain::test
