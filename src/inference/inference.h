#pragma once

#include <functional>
#include <string>

#include "diagnostics/crash_report.h"
#include "runtime/experiment.h"

namespace rtrain {

// One pass of the network over a dataset, without training.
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

}  // namespace rtrain
