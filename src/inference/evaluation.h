#pragma once

#include <functional>
#include <optional>
#include <string>

#include "distributed/ranks.h"
#include "inference/inference.h"

namespace rtrain {

struct Hypothesis;

// The texts that a metric compares on a dataset.
class MetricTexts {
 public:
  MetricTexts(const Metric& metric, const Experiment& experiment, const Schema& schema, const std::string& dataset);

  std::string of(const Hypothesis& hypothesis) const;
  // Without the labels that the target's vocabulary added.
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

// Scores the dataset `name`, shared out among the ranks. Gives nothing if `should_stop` said so on any of them.
std::optional<Evaluation> evaluate(Experiment& experiment, CrashReporter& reporter, const Ranks& ranks,
                                   const std::string& name, int64_t epoch, int64_t step,
                                   const std::function<bool()>& should_stop);

}  // namespace rtrain
