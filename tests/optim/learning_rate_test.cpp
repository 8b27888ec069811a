#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "config/config.h"
#include "optim/learning_rate.h"

namespace rtrain {
namespace {

History history_of(const std::string& score, const std::vector<double>& values) {
  History history;
  for (const double value : values) {
    history[std::ssize(history) + 1] = {1.0, {{score, value}}, {}};
  }
  return history;
}

}  // namespace

TEST_CASE("a control treats a rising BLEU as progress") {
  const LearningRateControl control(Config::parse("learning_rate_control: newbob").root());
  const Ranking ranking{"dev_bleu", {"dev_bleu"}};
  CHECK(control.rate_of(3, history_of("dev_bleu", {10, 20}), ranking) == 1.0);
  CHECK(control.rate_of(3, history_of("dev_bleu", {20, 10}), ranking) == 0.5);
}

TEST_CASE("a score that stays at zero counts as no progress") {
  const LearningRateControl control(Config::parse("learning_rate_control: newbob").root());
  CHECK(control.rate_of(3, history_of("dev_wer", {0, 0}), {}) == 0.5);
}

TEST_CASE("without a history the last listed rate stays") {
  const LearningRateControl control(Config::parse("learning_rates: [0.1, 0.2]\nlearning_rate_control: newbob").root());
  CHECK(control.rate_of(7, {}, {}) == 0.2);
}

TEST_CASE("a step's schedule sees how far the epoch has come, and may not give a negative rate") {
  const StepSchedule schedule(Config::parse("dynamic_learning_rate: learning_rate * (2 - epoch_continuous)\n"
                                            "accum_grad_multiple_step: epoch")
                                  .root());
  const StepSchedule::Point point{.epoch = 2, .progress = 0.5, .num_epochs = 3, .step = 7, .epoch_rate = 4};
  CHECK(schedule.rate_at(point) == 2);
  CHECK(schedule.accumulation_at(point) == 2);
  CHECK_THROWS_WITH(schedule.rate_at({3, 0.5, 3, 9, 4}),
                    Catch::Matchers::ContainsSubstring("config.yaml:1: dynamic_learning_rate: gives -2 in step 9"));
}

}  // namespace rtrain
