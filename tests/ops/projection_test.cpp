#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/randint.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <limits>

#include "ops/both_paths.h"
#include "ops/cross_entropy.h"
#include "ops/labels.h"
#include "ops/linear.h"
#include "ops/packed_matrix.h"
#include "ops/paths.h"

namespace rtrain::test {
namespace {

using ops::WeightsType;

std::shared_ptr<const ops::PackedMatrix> packed_as(WeightsType type, const at::Tensor& matrix) {
  return std::make_shared<ops::PackedMatrix>(matrix, type, at::kCPU);
}

auto every_weights_type() {
  return Catch::Generators::values({WeightsType::float32, WeightsType::bfloat16, WeightsType::int8});
}

// Whole numbers that reach 0 and 255 in every group of features, which the int8 product therefore does not round.
at::Tensor whole_bytes(int64_t rows, int64_t depth) {
  at::Tensor x = at::randint(256, {rows, depth}, at::kFloat);
  x.slice(1, 0, depth, 256).fill_(255);
  x.slice(1, 1, depth, 256).fill_(0);
  return x;
}

TEST_CASE("a packed matrix keeps its values as closely as its type can") {
  seed_torch(1);
  const int64_t depth = GENERATE(1, 7, 300);
  const int64_t columns = GENERATE(1, 17, 64);
  const at::Tensor matrix = GENERATE(false, true) ? normal({depth, columns}) : normal({columns, depth}).t();

  CHECK(packed_as(WeightsType::float32, matrix)->unpacked().equal(matrix));
  CHECK(packed_as(WeightsType::bfloat16, matrix)->unpacked().equal(matrix.to(at::kBFloat16)));
  CHECK(packed_as(WeightsType::bfloat16, matrix.to(at::kBFloat16))->unpacked().equal(matrix.to(at::kBFloat16)));
  const at::Tensor rounded = packed_as(WeightsType::int8, matrix)->unpacked();
  CHECK(((rounded - matrix).abs() <= matrix.abs().amax(0) * (2.01 / 127)).all().item<bool>());
  CHECK(packed_as(WeightsType::int8, rounded)->unpacked().equal(rounded));
}

TEST_CASE("a product with a packed matrix equals that with its values, for every shape of tile") {
  seed_torch(2);
  const WeightsType type = GENERATE(every_weights_type());
  const auto [depth, columns] = GENERATE(table<int64_t, int64_t>({{2, 1}, {7, 17}, {64, 200}, {603, 90}}));
  const Threads threads(GENERATE(1, 3));
  // Large weights of one sign would saturate a 16-bit sum.
  const auto matrix =
      packed_as(type, GENERATE(false, true) ? normal({depth, columns}) : 3 + normal({depth, columns}, 0.1));
  const at::Tensor values = matrix->unpacked().to(at::kDouble);
  const at::Tensor bias = normal({columns}, 100);
  for (const int64_t rows : {1, 2, 3, 4, 5, 6, 7, 13, 500}) {
    CAPTURE(type, depth, columns, rows);
    const at::Tensor x = whole_bytes(rows, depth) - 100;
    const at::Tensor residual = normal({rows, columns}, 100);
    const at::Tensor y = matrix->multiply(x, bias, residual);
    CHECK(relative_error(y, x.to(at::kDouble).mm(values) + bias + residual) < 1e-5);
    CHECK(matrix->multiply(x.slice(0, -1), bias, residual.slice(0, -1)).equal(y.slice(0, -1)));
  }
}

TEST_CASE("the int8 product rounds its input, and an outlier spoils only its own group of features") {
  seed_torch(3);
  at::Tensor weights = normal({512, 40}, 0.05);
  weights[0].zero_();
  const ops::Projection projection{.packed = packed_as(WeightsType::int8, weights)};
  at::Tensor x = normal({9, 512});
  const double error = relative_error(ops::linear(x, projection), x.mm(projection.matrix(at::kFloat)));
  CHECK(error > 1e-4);
  CHECK(error < 0.02);

  x.slice(1, 0, 256).zero_().select(1, 0).fill_(1e4);
  CHECK(relative_error(ops::linear(x, projection), x.mm(projection.matrix(at::kFloat))) < 0.02);
}

TEST_CASE("inf and nan in an input or a weight reach the result of a packed product") {
  const WeightsType type = GENERATE(every_weights_type());
  const double bad = GENERATE(std::numeric_limits<double>::infinity(), std::nan(""));
  at::Tensor x = normal({2, 21});
  at::Tensor weights = normal({21, 3});
  x[1][20] = bad;
  weights[4][2] = bad;
  const at::Tensor finite = packed_as(type, weights)->multiply(x, {}, {}).isfinite();
  CHECK(finite[0].slice(0, 0, 2).all().item<bool>());
  CHECK(finite.sum().item<int64_t>() == 2);
}

TEST_CASE("an embedding reads the columns of a packed matrix on both paths") {
  const auto matrix = packed_as(GENERATE(every_weights_type()), normal({11, 37}));
  const at::Tensor labels = at::randint(37, {50}, at::kLong);
  const at::Tensor expected = matrix->unpacked().t().index_select(0, labels).to(at::kFloat);
  CHECK(ops::embedding(labels, *matrix).equal(expected));
  const ops::PlainPaths plain;
  CHECK(ops::embedding(labels, *matrix).equal(expected));
  CHECK_THROWS(ops::embedding(labels + 37, *matrix));
}

TEST_CASE("every fused operation takes a packed matrix and a low-rank term, with gradients") {
  seed_torch(4);
  const WeightsType type = GENERATE(every_weights_type());
  const bool with_low_rank = GENERATE(false, true);
  const auto matrix = packed_as(type, normal({24, 24}, 0.2));
  const at::Tensor labels = at::randint(24, {40}, at::kLong);
  const int operation = GENERATE(0, 1, 2);
  const auto run = [&](const Tensors& t, const ops::Projection& projection) {
    const ops::Dropout dropout{0.3, true, 5};
    if (operation == 0) {
      return ops::linear(t[0], projection, {t[0], dropout});
    }
    return operation == 1
               ? ops::feed_forward(t[0], {projection, projection, ops::Activation::swish, {}, dropout}, {t[0]})
               : ops::linear_cross_entropy(t[0], projection, labels, 0.1);
  };
  const Tensors inputs = {normal({40, 24}), normal({24}), normal({24, 3}, 0.2), normal({3, 24}, 0.2)};

  const Tensors expected = result_and_gradients(
      [&](const Tensors& t) {
        const ops::PlainPaths plain;
        const at::Tensor values = matrix->unpacked().to(at::kFloat);
        return run(t, {with_low_rank ? values + 2 * t[2].mm(t[3]) : values, t[1]});
      },
      inputs);
  const Tensors actual = result_and_gradients(
      [&](const Tensors& t) {
        ops::Projection projection{.bias = t[1], .packed = matrix};
        if (with_low_rank) {
          projection.low_rank = {t[2], t[3], 2};
        }
        return run(t, projection);
      },
      inputs);
  for (size_t i = 0; i < expected.size(); ++i) {
    CAPTURE(type, with_low_rank, operation, i);
    CHECK(relative_error(actual[i], expected[i]) < (type == WeightsType::int8 ? 0.03 : 2e-5));
  }
}

}  // namespace
}  // namespace rtrain::test
