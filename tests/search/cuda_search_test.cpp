#include <ATen/TensorOperators.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <numeric>

#include "kernels/attention.h"
#include "kernels/ctc_prefix.h"
#include "kernels/score_parts.h"
#include "models.h"
#include "ops/ngram_table.h"
#include "ops/transfer.h"
#include "search/ctc_scoring.h"
#include "search/score_parts.h"
#include "support/cuda_device.h"

namespace rtrain::test {
namespace {

void move_parameters(const TinyModels& models, at::Device device) {
  for (const NamedParameter& named : models.network()->parameters()) {
    named.parameter->storage.device = device;
    named.parameter->value = named.parameter->value.detach().to(device);
  }
}

NamedSequences batch_on(at::Device device, NamedSequences batch) {
  for (auto& [name, sequences] : batch) {
    sequences = {sequences.values.to(device), Layout::make(sequences.layout->lengths(), device)};
  }
  return batch;
}

// Minus infinity agrees only with itself.
bool scores_agree(const at::Tensor& found, const at::Tensor& expected) {
  return found.cpu().allclose(expected, 2e-5, 2e-5);
}

TEST_CASE("the CUDA kernels for CTC prefix scores match their twin", "[cuda]") {
  const at::Device device = cuda_device();
  const at::ScalarType type = GENERATE(at::kFloat, at::kBFloat16, at::kHalf);
  // The blank is the last column, or at 0 the end, or at 0 a label that cannot occur.
  const auto [size, blank, end] = GENERATE(table<int64_t, int64_t, std::optional<int64_t>>(
      {{17, 16, 0}, {3, 0, 0}, {3, 0, std::nullopt}, {1000, 999, 999}}));
  CAPTURE(type, size, blank, end.has_value());
  CtcLabels labels = {std::vector<int64_t>(size == 17 ? 16 : size), blank, end};
  std::iota(labels.columns.begin(), labels.columns.end(), 0);
  if (end) {
    labels.columns[*end] = blank;
  }
  const Lengths lengths = {size == 1000 ? 9 : 140, 0, 1};
  const at::Tensor logits = (random_sequences({.lengths = lengths, .dim = size}).values * 4).to(type);
  // A frame that rules a label out.
  logits[2][1].fill_(-INFINITY);
  const std::unique_ptr<Scoring> twin = plain_ctc_scoring({logits, Layout::make(lengths, at::kCPU)}, labels);
  const std::unique_ptr<Scoring> scoring = ctc_scoring({logits.to(device), Layout::make(lengths, device)}, labels);

  const LaunchedTasks launched;
  const auto step = [&](const std::vector<int64_t>& hypotheses, const Extensions& next) {
    CHECK(scores_agree(scoring->scores(hypotheses).values, twin->scores(hypotheses).values));
    scoring->extend(next);
    twin->extend(next);
  };
  // More hypotheses of a source than a group takes, repeated labels, one that waits, and more labels than frames.
  step({0, 1, 2}, {{0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2}, {1, 2, 1, 2, 1, 2, 1, 2, 0, 1, 1}});
  step({0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, {{0, 1, 9, 10}, {1, 1, 2, Extensions::kNoLabel}});
  step({0, 1, 2, 3}, {{0, 3}, {2, 2}});
  step({0, 1}, {{0}, {1}});
  CHECK(launched.count(kernels::CtcScoresTask::kName) == 4);
  CHECK(launched.total() == 8);
}

TEST_CASE("the CUDA kernel for n-gram scores gives the CPU's numbers", "[cuda]") {
  const at::Device device = cuda_device();
  const int32_t words = GENERATE(1, 17, 1000, 250'000);
  const size_t order = GENERATE(1, 3);
  std::vector<std::vector<kernels::Ngram>> levels(order);
  std::vector<int32_t> word_of_label;
  for (int32_t word = 0; word < words; ++word) {
    word_of_label.push_back(words - 1 - word);
    for (size_t level = 0; level < order; ++level) {
      if (word % (2 * level + 1) == 0) {
        levels[level].push_back({0, word, -float(word % 101) - float(level) / 7, 0});
      }
    }
  }
  std::vector<kernels::NgramContext> contexts;
  if (order == 3) {
    const auto count = [&](size_t level) { return int32_t(levels[level].size()); };
    contexts = {{0, count(1), -0.3F}, {1, count(2) - 1, -0.7F}, {0, 1, 0.2F}, {}};
  }
  ops::NgramTable table(levels, word_of_label);
  CHECK(table.scores(contexts, 2, device).cpu().equal(table.scores(contexts, 2, at::kCPU)));
  const LaunchedTasks launched;
  table.scores(contexts, 2, device);
  CHECK(launched.count(kernels::NgramScoresTask::kName) == 1);
}

TEST_CASE("the CUDA kernels that join scorers match their twins", "[cuda]") {
  const at::Device device = cuda_device();
  const int64_t size = GENERATE(1, 17, 1000, 250'000);
  const auto parts_on = [&](at::Device where) {
    const auto values = [&](int64_t rows, at::ScalarType type, uint64_t seed) {
      return random_sequences({.lengths = {rows}, .dim = size, .seed = seed}).values.to(type).to(where);
    };
    return std::vector<LabelScores>{{values(2, at::kBFloat16, 1), true},
                                    {values(2, at::kHalf, 2)},
                                    {values(1, at::kFloat, 3).expand({2, size})},
                                    {values(2, at::kFloat, 4).fill_(kImpossible)}};
  };
  const std::vector<LabelScores> parts = parts_on(device);
  const std::vector<LabelScores> twins = parts_on(at::kCPU);
  const std::vector<double> weights = {0.7, -1, 2, 0};
  CHECK(scores_agree(weighted_sum_of_values(parts, weights), weighted_sum_of_values(twins, weights)));

  const LaunchedTasks launched;
  weighted_sum_of_values(parts, weights);
  const at::Tensor labels = to_device({size - 1, 0, size / 2, size - 1}, at::kCPU);
  const at::Tensor rows = to_device({1, 1, 0, 1}, at::kCPU);
  CHECK(scores_agree(chosen_scores(parts, rows.to(device), labels.to(device)), chosen_scores(twins, rows, labels)));
  CHECK(scores_agree(chosen_scores(parts, {}, labels.view({2, 2}).to(device)),
                     chosen_scores(twins, {}, labels.view({2, 2}))));
  CHECK(launched.count(kernels::WeightedSumTask::kName) == 1);
  CHECK(launched.count(kernels::ChosenScoresTask::kName) == 2);
}

constexpr std::string_view kAllScorers = R"(
  scorers:
    lm: {class: decoder, from: lm, weight: 0.3}
    second: {class: ctc, from: ctc, weight: 0.4}
    ngram: {class: ngram, file: "${folder}/lm.arpa", weight: 0.6}
    length: {class: length, weight: 0.7}
)";

TEST_CASE("a search on a GPU finds what the CPU finds, and waits once a step", "[cuda]") {
  const at::Device device = cuda_device();
  const bool with_scorers = GENERATE(false, true);
  const TinyModels models(
      std::string("\nout:\n  class: beam_search\n  from: decoder\n  vocab_of: flat\n  beam_size: 3") +
      std::string(with_scorers ? kAllScorers : ""));
  // The sources end at different steps.
  const NamedSequences batch = TinyModels::batch({3, 0, 1, 6});
  const std::vector<NBestList> expected = models.search(batch);
  move_parameters(models, device);
  const NamedSequences on_device = batch_on(device, batch);
  const std::vector<NBestList> found = models.search(on_device);
  for (size_t source = 0; source < expected.size(); ++source) {
    check_same(found.at(source), expected[source]);
  }

  const LaunchedTasks launched;
  const DeviceLog log;
  models.network().run(on_device, "out");
  const int64_t steps = launched.count(kernels::CachedAttentionTask::kName) / (with_scorers ? 5 : 4);
  CAPTURE(steps, log.lines("wait"));
  REQUIRE(steps > 2);
  CHECK(launched.count(kernels::CachedAttentionTask::kName) % (with_scorers ? 5 : 4) == 0);
  CHECK(launched.count(kernels::CtcScoresTask::kName) == (with_scorers ? steps : 0));
  CHECK(std::ssize(log.lines("wait")) == (on_stand_in() ? steps : 0));
  CHECK(std::ssize(log.lines("copy")) <= (with_scorers ? 8 : 3) * steps + 8);
  CHECK(std::ssize(log.lines("launch")) <= (with_scorers ? 60 : 36) * steps);
}

}  // namespace
}  // namespace rtrain::test
