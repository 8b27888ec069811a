#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/tensor.h>
#include <ATen/record_function.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <string>
#include <vector>

#include "checkpoint/run_folder.h"
#include "config/config.h"
#include "data/loader.h"
#include "ops/paths.h"
#include "optim/learning_rate.h"
#include "optim/optimizer.h"
#include "runlog/metrics_log.h"
#include "support/network.h"
#include "support/scratch_folder.h"
#include "training/learner.h"

namespace rtrain {
namespace {

History history_of(const std::string& score, const std::vector<double>& values) {
  History history;
  for (const double value : values) {
    history[std::ssize(history) + 1] = {1.0, {{score, value}}, {}};
  }
  return history;
}

// One matrix after ten updates, each with a gradient that depends on the matrix.
at::Tensor after_ten_updates(const std::string& optimizer_options, double skip = 0) {
  Parameter weight{.shape = {3, 2}, .value = at::tensor({1.0F, -2.0F, 0.5F, 3.0F, 0.25F, -1.0F}).reshape({3, 2})};
  const Settings settings(Config::parse("optimizer: " + optimizer_options).root(), {});
  Optimizer optimizer(*settings.optimizer, {{"out.weight", {}, "out", "linear", &weight}});
  for (int step = 1; step <= 10; ++step) {
    const at::Tensor gradient = (weight.value * (0.1 * step) + at::arange(6).reshape({3, 2})).sin();
    optimizer.update({gradient * 4}, 0.1, at::full({}, 4.0F), at::full({}, float(skip)));
  }
  return weight.value.flatten();
}

// Calls that make the host wait for a device. Those inside another operation are its CPU kernel's own affair.
int64_t host_reads = 0;
int depth = 0;

at::CallbackHandle count_host_reads() {
  const auto begin = [](const at::RecordFunction& function) -> std::unique_ptr<at::ObserverContext> {
    const std::string_view name = function.name();
    const bool reads = name == "aten::item" || name == "aten::nonzero" || name == "aten::is_nonzero" ||
                       name == "aten::masked_select" || name == "aten::equal";
    host_reads += depth++ == 0 && reads ? 1 : 0;
    return nullptr;
  };
  const auto end = [](const at::RecordFunction&, at::ObserverContext*) { --depth; };
  return at::addThreadLocalCallback(at::RecordFunctionCallback(begin, end).scopes({at::RecordScope::FUNCTION}));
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

TEST_CASE("the clean-up keeps the highest BLEU, and never prefers NaN") {
  const Cleanup cleanup{.keep_last = 1, .keep_best = 1, .keep = std::vector<int64_t>{}};
  const History history = history_of("dev_bleu", {std::nan(""), 30, 10, 20});
  CHECK(cleanup.epochs_to_delete({1, 2, 3, 4}, history, {"", {"dev_bleu"}}) == std::set<int64_t>{1, 3});
}

TEST_CASE("a run folder tells its own files from those of a longer prefix") {
  const test::ScratchFolder folder;
  for (const char* name : {"epoch.001.pt", "epoch.1000.pt", "epoch.002.pt.tmp", "epoch.big.003.pt", "epoch.004.opt.pt",
                           "epoch.005.step-17.state", "epoch.005.step-18.rank-1.state"}) {
    folder.write(name, "");
  }
  const RunFolder run(folder.path() / "epoch");
  CHECK(run.epochs_with_model() == std::set<int64_t>{1, 1000});
  CHECK(run.epochs_with_optimizer() == std::set<int64_t>{4});
  CHECK((run.states() == std::set<StepPoint>{{5, 17}}));
}

TEST_CASE("the metrics log drops what a kill or a power cut left at its end") {
  const test::ScratchFolder folder;
  const Path file = folder.write("metrics.jsonl", std::string("{\"step\":0}\n{\"step\":1}\n\0\0\n{\"st", 29));
  MetricsLog(file, [](const Value& event) { return event.at("step").as_int() < 1; }).append(Value::Dict{{"step", 5}});
  CHECK(folder.read("metrics.jsonl") == "{\"step\":0}\n{\"step\":5}\n");
}

TEST_CASE("a learning_rate_file reads back as it was written") {
  const test::ScratchFolder folder;
  const History written{{1, {0.05, {{"dev_loss_ce", 1.25}, {"it's", INFINITY}}, {{":meta:device", "cpu"}}}}};
  write_learning_rate_file(folder.path() / "rates", written);
  const EpochRecord read = read_learning_rate_file(folder.path() / "rates").at(1);
  CHECK(read.learning_rate == 0.05);
  CHECK(read.scores == written.at(1).scores);
  CHECK(Value(read.notes) == Value(written.at(1).notes));
}

TEST_CASE("RAdam, NAdam and Muon give the numbers of torch.optim") {
  CHECK_THAT(after_ten_updates("{class: RAdam, betas: [0.8, 0.9], weight_decay: 0.1}"),
             test::CloseTo(at::tensor({0.651434F, -2.010846F, -0.149844F, 3.233855F, 0.831357F, -0.269976F})));
  CHECK_THAT(after_ten_updates("{class: NAdam, weight_decay: 0.1, decoupled_weight_decay: true}"),
             test::CloseTo(at::tensor({0.080493F, -1.708424F, -0.332696F, 3.446073F, 1.038539F, -0.130208F})));
  // PyTorch orthogonalises in bfloat16.
  CHECK_THAT(after_ten_updates("{class: Muon, weight_decay: 0.1}"),
             test::CloseTo(at::tensor({0.814443F, -1.862082F, 0.224628F, 2.884906F, 0.437424F, -0.649463F}), 1e-2));
}

TEST_CASE("Lion moves a weight by the rate while its gradient keeps its sign") {
  CHECK_THAT(after_ten_updates("{class: lion}")[0], test::CloseTo(at::full({}, 0.0F)));
}

TEST_CASE("a held-back update changes no weight") {
  const std::string name = GENERATE("sgd", "adam", "adamw", "radam", "nadam", "lion", "muon");
  CHECK_THAT(after_ten_updates("{class: " + name + ", weight_decay: 0.1}", 1),
             test::CloseTo(at::tensor({1.0F, -2.0F, 0.5F, 3.0F, 0.25F, -1.0F}), 0));
}

TEST_CASE("a training step on the paths that CUDA takes never reads the device") {
  const test::ScratchFolder folder;
  folder.write("train.txt", "a b a\nb\na a b b a\nb a\n");
  const Path config = folder.write("config.yaml", R"(
train: {class: LmDataset, corpus_file: train.txt, orth_vocab: {labels: [a, b]}}
network:
  embed:   {class: embedding, from: data, out_dim: 8}
  masked:  {class: specaugment, from: embed}
  lstm:    {class: lstm, from: masked, out_dim: 8}
  encoder: {class: conformer_encoder, from: lstm, out_dim: 8, num_layers: 1, num_heads: 2}
  logits:  {class: linear, from: encoder, out_dim: 3}
  decoder: {class: transformer_decoder, from: data, encoder: encoder, model_dim: 8, num_layers: 1, num_heads: 2}
losses:
  ce:  {class: cross_entropy, from: decoder, target: data, label_smoothing: 0.1}
  ctc: {class: ctc, from: logits, target: data}
gradient_clip: 1
gradient_clip_global_norm: 1
moving_average_decay: 0.99
batch_size: 100
device: cpu
)");
  const std::string optimizer = GENERATE("sgd", "adamw", "radam", "muon");
  Experiment experiment({config, {"optimizer=" + optimizer}}, "train");
  const Ranks ranks({}, at::kCPU);
  Learner learner(experiment, ranks, experiment.load_for_training(nullptr, true));
  const Step step{*Loader(experiment.catalog().get("train"), experiment.settings().train_batching, {}).next(),
                  {.training = true, .step = 3000},
                  0.1};
  NoticeLog notices;
  Learner::LateOutcome outcome;

  const ops::PlainPaths plain;
  host_reads = 0;
  const at::CallbackHandle counter = count_host_reads();
  const bool succeeded = !learner.take(step, notices, outcome);
  const int64_t in_step = host_reads;
  at::full({}, 1.0F).item<float>();
  at::removeCallback(counter);

  REQUIRE(succeeded);
  CHECK(outcome().gradient_norm > 0);
  CHECK(in_step == 0);
  CHECK(host_reads == 1);
}

}  // namespace rtrain
