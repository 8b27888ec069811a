#include "ops/top_k.h"

#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>

#include "base/rng.h"
#include "ops/paths.h"
#include "ops/transfer.h"

namespace rtrain::test {
namespace {

constexpr float kInfiniteLogit = std::numeric_limits<float>::infinity();

// Rows of each awkward kind: random, with few distinct values, rising, constant, far from 0, and mostly impossible.
// They are a slice of wider ones.
at::Tensor awkward_logits(int64_t size) {
  Rng rng(size);
  std::vector<float> values;
  for (int row = 0; row < 6; ++row) {
    for (int64_t label = 0; label <= size; ++label) {
      const auto random = float(30 * rng.uniform() - 15);
      const float sparse = label == size / 2 || label == size - 1 ? random : -kInfiniteLogit;
      values.push_back(
          std::array{random, std::round(random / 8), float(label) / 64, 0.0F, 20 * random - 5000, sparse}.at(row));
    }
  }
  return to_tensor(Array::of(std::move(values), {6, size + 1})).narrow(1, 0, size);
}

TEST_CASE("top_k equals a stable sort and a float64 log-sum-exp on both paths") {
  const int64_t size = GENERATE(1, 7, 32, 33, 100, 8003);
  const at::Tensor logits = awkward_logits(size).to(GENERATE(at::kFloat, at::kBFloat16));
  const Array exact = to_array(logits.to(at::kDouble));
  const Array exact_sums = to_array(logits.to(at::kDouble).logsumexp(1));
  std::optional<ops::PlainPaths> plain;
  if (GENERATE(false, true)) {
    plain.emplace();
  }
  REQUIRE(ops::takes_fast_path(logits) == !plain);
  const Array log_sums = to_array(ops::log_sum_exp(logits));

  for (const int64_t wanted : {1, 5, 32, 40}) {
    const int64_t k = std::min(wanted, size);
    const ops::TopK top = ops::top_k(logits, k, true);
    const ops::TopK without_sums = ops::top_k(logits, k, false);
    REQUIRE(std::ssize(top.best) == 6 * k);
    CHECK(without_sums.log_sums.empty());
    CHECK(std::ranges::equal(top.best, without_sums.best, {}, &ops::ScoredLabel::label, &ops::ScoredLabel::label));
    for (int64_t row = 0; row < 6; ++row) {
      CAPTURE(size, k, row, plain.has_value());
      const auto scores = exact.values<double>().subspan(row * size, size);
      std::vector<int32_t> order(size);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, [&](int32_t a, int32_t b) { return scores[a] > scores[b]; });
      for (int64_t i = 0; i < k; ++i) {
        REQUIRE(top.best[row * k + i].label == order[i]);
        REQUIRE(top.best[row * k + i].score == scores[order[i]]);
      }
      CHECK(std::abs(top.log_sums[row] - exact_sums.values<double>()[row]) < 3e-6);
      CHECK(top.log_sums[row] == log_sums.values<double>()[row]);
    }
  }
}

TEST_CASE("top_k puts nan first, and a row without a softmax has the log-sum nan") {
  std::optional<ops::PlainPaths> plain;
  if (GENERATE(false, true)) {
    plain.emplace();
  }
  const int64_t place = GENERATE(0, 40, 69);
  const at::Tensor logits = awkward_logits(70).narrow(0, 0, 3);
  logits[0][place].fill_(NAN);
  logits[1][place].fill_(kInfiniteLogit);
  logits[2].fill_(-kInfiniteLogit);

  const ops::TopK top = ops::top_k(logits, 2, true);
  CHECK(std::isnan(top.best[0].score));
  CHECK(top.best[0].label == place);
  CHECK(top.best[2].label == place);
  CHECK(top.best[5].label == 1);
  CHECK(std::ranges::count_if(top.log_sums, [](double sum) { return std::isnan(sum); }) == 3);
}

}  // namespace
}  // namespace rtrain::test
