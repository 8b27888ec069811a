#include "kernels/cpu/product.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/randint.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "kernels/cpu/bfloat16_product.h"
#include "ops/both_paths.h"
#include "ops/paths.h"
#include "ops/product.h"

namespace rtrain::test {
namespace {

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

// Small whole numbers, whose products and sums are exact in float32.
at::Tensor whole_numbers(int64_t rows, int64_t columns, bool transposed = false) {
  // What lies beside the matrix must not reach the result.
  const at::Tensor surroundings = matrix(rows + 2, columns + 2, transposed).fill_(NAN).to(at::kBFloat16);
  return surroundings.narrow(0, 1, rows).narrow(1, 1, columns).copy_(at::randint(-8, 9, {rows, columns}));
}

TEST_CASE("the bfloat16 product sums in float32 and rounds once, at every edge of a tile and block") {
  if (!kernels::multiplies_bfloat16()) {
    SKIP("this processor has no bfloat16 instructions");
  }
  const auto [rows, columns, depth] = GENERATE(table<int64_t, int64_t, int64_t>(
      {{1, 1, 1}, {2, 17, 3}, {8, 48, 32}, {9, 63, 33}, {17, 81, 2}, {131, 1100, 257}, {75, 40, 1101}}));
  const bool transpose_a = GENERATE(false, true);
  const bool transpose_b = GENERATE(false, true);
  const at::ScalarType type = GENERATE(at::kBFloat16, at::kFloat);
  const Threads threads(GENERATE(1, 4));
  CAPTURE(rows, columns, depth, transpose_a, transpose_b, type);
  seed_torch(1);
  const at::Tensor a = whole_numbers(rows, depth, transpose_a);
  const at::Tensor b = whole_numbers(depth, columns, transpose_b);
  const at::Tensor bias = whole_numbers(1, columns).flatten();
  const at::Tensor exact = a.to(at::kFloat).mm(b.to(at::kFloat));
  const at::Tensor surroundings = a.new_full({rows + 1, columns + 1}, NAN, type);
  at::Tensor result = surroundings.narrow(0, 0, rows).narrow(1, 0, columns);
  const auto multiply = [&](kernels::Matrix start) {
    const auto factor = [](const at::Tensor& x) {
      return kernels::Bfloat16Factor{&x.const_data_ptr<at::BFloat16>()->x, x.stride(0), x.stride(1)};
    };
    kernels::multiply(factor(a), factor(b), a.size(1), start, ops::matrix_of(result));
    return result;
  };

  CHECK(multiply({}).equal(exact.to(type)));
  CHECK(multiply({ops::values_of(bias)}).equal((exact + bias).to(type)));
  const at::Tensor twice = (exact + result).to(type);
  CHECK(multiply(ops::matrix_of(result)).equal(twice));
  CHECK(surroundings.isnan().sum().item<int64_t>() == rows + columns + 1);
}

TEST_CASE("a bfloat16 product takes factors without a unit stride, and adds to a float32 sum") {
  seed_torch(1);
  const at::Tensor a = whole_numbers(6, 8).slice(0, 0, 6, 2).slice(1, 0, 8, 2);
  const at::Tensor b = whole_numbers(1, 1).expand({4, 5});
  const at::Tensor sum = a.new_full({3, 5}, 0.001, at::kFloat);
  ops::add_product(sum, a, b);
  CHECK(sum.equal(a.to(at::kFloat).mm(b.to(at::kFloat)) + 0.001));
}

}  // namespace
}  // namespace rtrain::test
