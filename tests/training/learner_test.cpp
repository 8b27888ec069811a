#include <ATen/ops/full.h>
#include <ATen/record_function.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <string>

#include "data/loader.h"
#include "ops/paths.h"
#include "runtime/parameters.h"
#include "support/scratch_folder.h"
#include "training/learner.h"

namespace rtrain {
namespace {

// Calls that make the host wait for a device. Those inside another operation are its CPU kernel's own affair.
int64_t host_reads = 0;
int call_depth = 0;

at::CallbackHandle count_host_reads() {
  const auto begin = [](const at::RecordFunction& function) -> std::unique_ptr<at::ObserverContext> {
    const std::string_view name = function.name();
    const bool reads = name == "aten::item" || name == "aten::nonzero" || name == "aten::is_nonzero" ||
                       name == "aten::masked_select" || name == "aten::equal";
    host_reads += call_depth++ == 0 && reads ? 1 : 0;
    return nullptr;
  };
  const auto end = [](const at::RecordFunction&, at::ObserverContext*) { --call_depth; };
  return at::addThreadLocalCallback(at::RecordFunctionCallback(begin, end).scopes({at::RecordScope::FUNCTION}));
}

}  // namespace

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
  const LearnerSettings settings = LearnerSettings::read(experiment.config.root());
  Learner learner(experiment.model(), settings, ranks, load_for_training(experiment, nullptr, true).parameters);
  const Step step{*Loader(experiment.catalog.get("train"), experiment.loading.train, {}).next(),
                  {.training = true, .step = 3000},
                  0.1};
  NoticeLog notices;
  Learner::DeferredOutcome outcome;

  const ops::PlainPaths plain;
  host_reads = 0;
  const at::CallbackHandle counter = count_host_reads();
  const bool succeeded = !learner.run_step(step, notices, outcome);
  const int64_t in_step = host_reads;
  at::full({}, 1.0F).item<float>();
  at::removeCallback(counter);

  REQUIRE(succeeded);
  CHECK(outcome().gradient_norm > 0);
  CHECK(in_step == 0);
  CHECK(host_reads == 1);
}

}  // namespace rtrain
