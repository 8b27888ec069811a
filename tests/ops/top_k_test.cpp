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
#include "support/cuda_device.h"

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

TEST_CASE("the CUDA kernel for top_k takes the labels that the CPU takes", "[cuda]") {
  const at::Device device = cuda_device();
  const auto [size, k] = GENERATE(
      table<int64_t, int64_t>({{1, 1}, {17, 17}, {1000, 40}, {kernels::TopKTask::kChunkSize + 2, 5}, {250'000, 3}}));
  const at::ScalarType type = GENERATE(at::kFloat, at::kBFloat16, at::kHalf);
  CAPTURE(size, type);
  // Of the longest rows: one with many ties, and one that rises.
  const at::Tensor logits =
      size > 10'000 ? awkward_logits(size).narrow(0, 1, 2).to(type) : awkward_logits(size).to(type);
  // The rows are not aligned.
  const at::Tensor on_device = logits.new_zeros({logits.size(0), size + 1}).to(device).narrow(1, 1, size).copy_(logits);
  const ops::TopK expected = ops::top_k(logits.to(at::kFloat), k, true);
  const Array exact_sums = to_array(logits.to(at::kDouble).logsumexp(1));
  const Array labels = to_array(ops::best_labels(on_device, k));
  CHECK(std::ranges::equal(labels.values<int64_t>(), expected.best, {}, {}, &ops::ScoredLabel::label));

  const LaunchedTasks launched;
  const ops::TopK top = ops::top_k(on_device, k, true);
  CHECK(launched.count(kernels::TopKTask::kName) == 1);
  CHECK(std::ranges::equal(top.best, expected.best, {}, &ops::ScoredLabel::label, &ops::ScoredLabel::label));
  CHECK(std::ranges::equal(top.best, expected.best, {}, &ops::ScoredLabel::score, &ops::ScoredLabel::score));
  for (int64_t row = 0; row < logits.size(0); ++row) {
    CHECK(std::abs(top.log_sums.at(row) - exact_sums.values<double>()[row]) < 3e-6);
  }
}

TEST_CASE("the CUDA kernel for top_k puts nan first, and gives nan for a row without a softmax", "[cuda]") {
  const at::Tensor logits = awkward_logits(9000).narrow(0, 0, 4);
  logits[0][8500].fill_(NAN);
  logits[1][8500].fill_(kInfiniteLogit);
  logits[2].fill_(-kInfiniteLogit);
  logits[3][0].fill_(-0.0);

  const ops::TopK top = ops::top_k(logits.to(cuda_device()), 2, true);
  CHECK(std::isnan(top.best[0].score));
  CHECK(top.best[0].label == 8500);
  CHECK(top.best[2].label == 8500);
  CHECK(top.best[5].label == 1);
  CHECK(top.best[6].label == 0);
  CHECK(std::ranges::count_if(top.log_sums, [](double sum) { return std::isnan(sum); }) == 3);
}

}  // namespace
}  // namespace rtrain::test
