#pragma once

#include <functional>
#include <optional>
#include <string>

#include "distributed/ranks.h"
#include "inference/inference.h"
#include "metrics/error_analysis.h"

namespace rtrain {

struct Evaluation {
  Scores losses, metrics;
  // What the scores rest on: `sequences`, each metric's reference `words`, each loss's `loss_counts`, and for each
  // search the `cut_hypotheses` among the best.
  Value::Dict counts;
  // A few sequences from all over the dataset, with their reference and hypothesis.
  Value::List samples;
};

// Scores the dataset `name`, shared out among the ranks. Gives nothing if `should_stop` said so on any of them.
// Having nothing to score is an InputError, and in training a warning. `errors` gets this rank's texts, as the first
// metric compares them.
std::optional<Evaluation> evaluate(Experiment& experiment, CrashReporter& reporter, const Ranks& ranks,
                                   const std::string& name, int64_t epoch, int64_t step,
                                   const std::function<bool()>& should_stop, ErrorAnalysis* errors = nullptr);

}  // namespace rtrain
