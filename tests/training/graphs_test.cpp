#include <ATen/TensorOperators.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <numeric>
#include <set>
#include <string>

#include "data/loader.h"
#include "graph/capture/buckets.h"
#include "graph/capture/stack_graphs.h"
#include "inference/evaluation.h"
#include "ops/paths.h"
#include "runtime/determinism.h"
#include "runtime/parameters.h"
#include "support/cuda_device.h"
#include "support/network.h"
#include "support/scratch_folder.h"
#include "training/learner.h"
#include "training/tape.h"

namespace rtrain {
namespace {

Lengths random_lengths(Rng& rng, int64_t count, int64_t shortest, int64_t longest) {
  Lengths lengths(count);
  std::ranges::generate(lengths, [&] { return rng.between(shortest, longest); });
  return lengths;
}

int64_t sum_of(const Lengths& lengths) { return std::accumulate(lengths.begin(), lengths.end(), int64_t{0}); }

constexpr const char* kConfig = R"(
train: &text {class: LmDataset, corpus_file: train.txt, orth_vocab: {labels: [a, b, c]}}
dev: *text
network:
  embed: {class: embedding, from: data, out_dim: 8}
  wide:  {class: pad, from: embed, padding: [2, 3]}
  encoder: {class: conformer_encoder, from: wide, out_dim: 8, num_layers: 2, num_heads: 2, conv_kernel_size: 4,
            dropout: 0, att_dropout: 0, input_dropout: 0}
  middle: {class: linear, from: encoder.layers.0, out_dim: 4}
  decoder: {class: transformer_decoder, from: data, encoder: encoder, model_dim: 8, num_layers: 2, num_heads: 2,
            layer: {self_att: rotary_pos_causal_self_attention}, dropout: 0, att_dropout: 0}
losses:
  ce:  {class: cross_entropy, from: decoder, target: data, use_normalized_loss: true}
  ctc: {class: ctc, from: middle, target: data, use_normalized_loss: true}
optimizer: {class: sgd, momentum: 0.5}
moving_average_decay: 0.9
batch_size: 1000
max_seqs: 3
device: cpu
)";

struct Training {
  // Each step's losses and gradient norm, and each evaluation's losses.
  std::vector<double> numbers;
  std::vector<at::Tensor> parameters;
};

// Twelve steps that update in pairs, with an evaluation after every fourth.
Training train(std::vector<std::string> assignments, const std::shared_ptr<StackGraphs>& graphs) {
  const test::ScratchFolder folder;
  Rng rng(5);
  std::string text;
  for (const int64_t length : random_lengths(rng, 36, 1, 9)) {
    for (int64_t i = 0; i < length; ++i) {
      text += fmt::format("{}{}", "abc"[rng.between(0, 2)], i + 1 < length ? ' ' : '\n');
    }
  }
  folder.write("train.txt", text);
  Experiment experiment({folder.write("config.yaml", kConfig), std::move(assignments)}, "train");
  experiment.model().use_graphs(graphs);
  const Ranks ranks({}, at::kCPU);
  const LearnerSettings settings = LearnerSettings::read(experiment.config.root());
  Learner learner(experiment.model(), settings, ranks, load_for_training(experiment, nullptr, true).parameters);
  Loader loader(experiment.catalog.get("train"), experiment.loading.train, {});
  CrashReporter reporter(experiment, 0);
  NoticeLog notices;

  Training training;
  for (int64_t step = 0; const std::optional<Batch> batch = loader.next(); ++step) {
    Learner::DeferredOutcome late;
    const std::optional<Failure> failure =
        learner.run_step({*batch, {.training = true, .step = step}, 0.02, step % 2 == 1}, notices, late);
    REQUIRE((failure ? failure->message : "").empty());
    std::ranges::copy(late().sums, std::back_inserter(training.numbers));
    training.numbers.push_back(late().gradient_norm);
    if (step % 4 == 3) {
      learner.with_averaged_weights([&] {
        const Evaluation scores = *evaluate(experiment, reporter, ranks, "dev", 1, step, [] { return false; });
        training.numbers.push_back(scores.losses.at("ce"));
      });
    }
  }
  for (const NamedParameter& named : experiment.network().parameters()) {
    training.parameters.push_back(named.parameter->value.detach().cpu());
  }
  return training;
}

void check_same(const Training& actual, const Training& expected) {
  REQUIRE(actual.numbers.size() == 12 * 3 + 3);
  for (size_t i = 0; i < expected.numbers.size(); ++i) {
    CHECK_THAT(actual.numbers[i], Catch::Matchers::WithinRel(expected.numbers[i], 1e-4));
  }
  for (size_t i = 0; i < expected.parameters.size(); ++i) {
    CHECK_THAT(actual.parameters[i], test::CloseTo(expected.parameters[i], 1e-4));
  }
}

std::shared_ptr<StackGraphs> on_tape(test::TapeCounts& counts, int64_t most_buckets) {
  return std::make_shared<StackGraphs>([&counts] { return test::tape_capture(counts); }, most_buckets);
}

// Real graphs on a real GPU, of which only the recordings are counted.
std::shared_ptr<StackGraphs> graphs_on_gpu(test::TapeCounts& counts, int64_t most_buckets) {
  const auto make_capture = [&counts, device = test::cuda_device()]() -> ops::GraphCapture {
    if (test::on_stand_in()) {
      return test::tape_capture(counts, device);
    }
    return [&counts, capture = ops::cuda_graph_capture(device)](const std::vector<ops::Work>& stages) {
      ++counts.recordings;
      return capture(stages);
    };
  };
  return std::make_shared<StackGraphs>(make_capture, most_buckets);
}

std::vector<std::string> with_dropout(std::vector<std::string> assignments, double in_attention) {
  for (const char* node : {"encoder", "decoder"}) {
    assignments.push_back(fmt::format("network.{}.dropout=0.2", node));
    assignments.push_back(fmt::format("network.{}.att_dropout={}", node, in_attention));
  }
  assignments.emplace_back("rf_dropout_broadcast=false");
  return assignments;
}

}  // namespace

TEST_CASE("fillers bring any batch to exactly the sizes of its bucket") {
  Rng rng(1);
  for (int round = 0; round < 2000; ++round) {
    const int64_t count = rng.between(1, 1 << rng.between(0, 9));
    const std::vector<Lengths> axes{random_lengths(rng, count, 1, 1 << rng.between(0, 12)),
                                    random_lengths(rng, count, 1, 1 << rng.between(0, 12))};
    const Bucket bucket = *Bucket::around(axes);
    for (size_t i = 0; i < axes.size(); ++i) {
      const Lengths filled = bucket.filled(i, axes[i]);
      REQUIRE(std::ssize(filled) == bucket.sequences);
      REQUIRE(sum_of(filled) == bucket.axes[i].rows);
      REQUIRE(Lengths(filled.begin(), filled.begin() + count) == axes[i]);
      REQUIRE(std::ranges::min(filled) >= 1);
      REQUIRE(std::ranges::max(filled) <= bucket.axes[i].longest);
    }
  }
}

TEST_CASE("shuffled batches of one size fall into a few buckets, with little filling") {
  Rng rng(2);
  std::set<Bucket> buckets;
  for (int round = 0; round < 500; ++round) {
    Lengths lengths;
    while (sum_of(lengths) < 20000) {
      lengths.push_back(rng.between(50, 400));
    }
    const Bucket bucket = *Bucket::around({lengths});
    buckets.insert(bucket);
    REQUIRE(bucket.axes[0].rows <= sum_of(lengths) * 9 / 8);
  }
  CHECK(buckets.size() <= 10);
}

TEST_CASE("a batch with an empty sequence, or with unpaired ones, has no bucket") {
  CHECK_FALSE(Bucket::around({{3, 0}}));
  CHECK_FALSE(Bucket::around({{3, 2}, {4}}));
  CHECK_FALSE(Bucket::around({Lengths{}}));
}

TEST_CASE("filling batches up changes no loss, gradient or running statistic") {
  test::TapeCounts counts;
  check_same(train({}, on_tape(counts, 0)), train({}, nullptr));
  CHECK(counts.plays == 0);
}

TEST_CASE("recorded stacks train like the plain ones, with accumulation and evaluation in between") {
  const std::vector<std::string> assignments = GENERATE(values<std::vector<std::string>>(
      {{},
       {"network.encoder.trainable=false", "network.embed.trainable=false"},
       {"network.encoder=!delete",
        "network.encoder={class: transformer_encoder, from: wide, input_embedding: linear, model_dim: 8, "
        "num_layers: 2, num_heads: 2, dropout: 0, att_dropout: 0}"}}));
  const ops::PlainPaths plain;
  test::TapeCounts counts;
  check_same(train(assignments, on_tape(counts, 100)), train(assignments, nullptr));
  CHECK(counts.recordings > 2);
  // More than the first forward and backward play of each, so batches of other lengths were played too.
  CHECK(counts.plays > 2 * counts.recordings + 8);
}

TEST_CASE("graphs of the CUDA kernels train as the CPU does, with the same dropout masks", "[cuda]") {
  test::TapeCounts counts;
  const test::LaunchedTasks launched;
  const Training with_graphs = train(with_dropout({"device=cuda"}, 0), graphs_on_gpu(counts, 100));
  check_same(with_graphs, train(with_dropout({}, 0), nullptr));
  CHECK(counts.recordings > 2);
  CHECK(launched.total() > 0);
}

TEST_CASE("a bucket computes the same bits with and without its graph", "[cuda]") {
  const std::string type = GENERATE("float32", "bfloat16");
  const std::vector<std::string> assignments =
      with_dropout({"device=cuda", "deterministic=true", "torch_amp=" + type, "network.decoder.num_heads=1"}, 0.2);
  const auto reset = c10::make_scope_exit([] { set_deterministic(false, at::kCPU); });
  test::TapeCounts counts;
  const Training without = train(assignments, graphs_on_gpu(counts, 0));
  CHECK(counts.recordings == 0);
  const Training with = train(assignments, graphs_on_gpu(counts, 100));
  CHECK(counts.recordings > 2);
  CHECK(with.numbers == without.numbers);
  CHECK(std::ranges::equal(with.parameters, without.parameters, &at::Tensor::equal));
}

TEST_CASE("buckets beyond the limit run without a recording") {
  const ops::PlainPaths plain;
  test::TapeCounts counts;
  check_same(train({}, on_tape(counts, 1)), train({}, nullptr));
  CHECK(counts.recordings == 2);
}

TEST_CASE("a node whose second recording does not fit goes on without any") {
  const ops::PlainPaths plain;
  test::TapeCounts counts;
  const auto cramped = [&counts]() -> ops::GraphCapture {
    return [tape = test::tape_capture(counts), calls = 0](const std::vector<ops::Work>& stages) mutable {
      TORCH_CHECK_WITH(OutOfMemoryError, ++calls == 1, "no room");
      return tape(stages);
    };
  };
  check_same(train({}, std::make_shared<StackGraphs>(cramped, 100)), train({}, nullptr));
  CHECK(counts.recordings == 2);
}

TEST_CASE("after any failed recording, no graph of that node runs again") {
  const ops::PlainPaths plain;
  test::TapeCounts counts;
  StackGraphs graphs(
      [&counts]() -> ops::GraphCapture {
        return [tape = test::tape_capture(counts), calls = 0](const std::vector<ops::Work>& stages) mutable {
          TORCH_CHECK(++calls != 2, "CUDA error: the capture was invalidated");
          return tape(stages);
        };
      },
      100);
  const Module node;
  const auto doubles = [&](const Lengths& lengths) {
    const Sequences x = test::random_sequences({.lengths = lengths});
    const Stack stack = [](const Inputs& inputs, Context&) {
      return Outputs{inputs[0].with_values(inputs[0].values * 2)};
    };
    Context context;
    context.turn = {&node, {true}};
    return graphs.run(node, stack, {x}, context)[0].values.equal(x.values * 2);
  };
  CHECK((doubles({3}) && doubles({3}) && doubles({50})));
  CHECK(counts.plays == 1);
  CHECK_THROWS_AS(doubles({50}), c10::Error);
  CHECK((doubles({3}) && doubles({50})));
  CHECK(counts.plays == 1);
}

}  // namespace rtrain
