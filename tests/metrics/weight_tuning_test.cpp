#include "metrics/weight_tuning.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "base/rng.h"
#include "config/config.h"

namespace rtrain {
namespace {

using Weights = std::vector<double>;

std::unique_ptr<TextMetric> error_rate() { return make_text_metric(Config::parse("m: wer").root().child("m")); }

TEST_CASE("tuning finds the narrow stretch in which both lists are right") {
  // The first list needs a weight above 0.3, the second one below 0.4.
  const std::vector<RatedList> lists = {{{{0, 0}, {1, 1}}, {{-3, 10}, {0, 1}}}, {{{0, 0}, {0, 1}}, {{-4, 10}, {1, 1}}}};
  CHECK(tune_weights(lists, *error_rate(), {1, 2}, {{1, 1}, {-10, 10}}) == Weights{1, 0.35});
  CHECK(tune_weights(lists, *error_rate(), {1, 0.31}, {{1, 1}, {-10, 10}}) == Weights{1, 0.31});
  CHECK(tune_weights(lists, *error_rate(), {1, 2}, {{1, 1}, {1, 10}}) == Weights{1, 2});
}

TEST_CASE("no point of a grid beats a tuned weight") {
  Rng rng(GENERATE(1, 2, 3));
  std::vector<RatedList> lists(37);
  for (RatedList& list : lists) {
    for (int64_t count = rng.between(1, 7); count > 0; --count) {
      const auto errors = double(rng.between(0, 4));
      list.push_back({{-errors - 5 * rng.uniform(), double(rng.between(0, 3)) - errors}, {errors, 9}});
    }
  }
  const auto metric = error_rate();
  const double tuned = metric_at(lists, *metric, tune_weights(lists, *metric, {1, -3}, {{1, 1}, {-5, 5}}));
  CHECK(tuned < metric_at(lists, *metric, {1, -3}));
  for (int i = -100; i <= 100; ++i) {
    CHECK(tuned <= metric_at(lists, *metric, {1, i / 20.0}));
  }
}

}  // namespace
}  // namespace rtrain
