#pragma once

#include <functional>
#include <span>
#include <string>

#include "diagnostics/crash_report.h"
#include "distributed/ranks.h"
#include "runlog/history.h"
#include "runtime/experiment.h"

// Running the network without training it.
namespace rtrain {

// The same sequences, each once, in the order of the corpus.
class InCorpusOrder final : public Dataset {
 public:
  explicit InCorpusOrder(Dataset& inner) : inner_(inner) {}

  Schema schema() const override { return inner_.schema(); }
  Epoch open(int64_t epoch, Shard shard) override;

 private:
  Dataset& inner_;
};

struct InferenceJob {
  Activity activity;
  // For messages.
  std::string dataset_name;
  Dataset& dataset;
  const BatchingRules& batching;
  // Which epoch of the dataset is read; with `step`, it also names a crash report.
  int64_t epoch = 1;
  int64_t step = 0;
  Shard shard{};
};

// Gives `visit` each batch with its results, in order, until it returns false. A batch that does not fit comes in
// parts; one that fails ends the command with a crash report.
void for_each_result(const Experiment& experiment, CrashReporter& reporter, const InferenceJob& job,
                     const std::function<bool(const Batch&, const Results&)>& visit);

// Each loss's sum and count, in the order of Network::losses(), as reported values. One that counted nothing is left
// out.
Scores reported_losses(const Experiment& experiment, std::span<const double> sums, std::span<const double> counts);

struct Hypothesis;

// The texts that a metric compares on a dataset.
class MetricTexts {
 public:
  MetricTexts(const Metric& metric, const Experiment& experiment, const Schema& schema, const std::string& dataset);

  std::string of(const Hypothesis& hypothesis) const;
  std::string reference(const Batch& batch, int64_t sequence) const;

 private:
  std::string target_;
  VocabularyPtr vocabulary_;
  Field field_;
};

struct Evaluation {
  Scores losses, metrics;
  // The first few sequences with their reference and hypothesis.
  Value::List samples;
};

// Scores a dataset, shared out among the ranks. Gives nothing if `should_stop` said so on any of them.
std::optional<Evaluation> evaluate(Experiment& experiment, CrashReporter& reporter, const Ranks& ranks,
                                   const std::string& dataset, int64_t epoch, int64_t step,
                                   const std::function<bool()>& should_stop);

// The text of a sequence's data key, without the labels that its vocabulary added.
std::string text_of(const Array& values, const Field& field);

}  // namespace rtrain
