#pragma once

#include <functional>
#include <string>

#include "diagnostics/crash_report.h"
#include "inference/coverage.h"
#include "runtime/experiment.h"

namespace rtrain {

// One pass of the network over a dataset, without training.
struct InferenceJob {
  Activity activity;
  // For messages.
  std::string dataset_name;
  Dataset& dataset;
  BatchingRules batching;
  // Which epoch of the dataset is read; with `step`, it also names a crash report.
  int64_t epoch = 1;
  int64_t step = 0;
  Shard shard{};
};

// What the network gave for one batch.
struct BatchResults {
  // The one that the batch's `corpus_indices` are of.
  const Corpus& corpus;
  const Batch& batch;
  const Results& results;
};

// Gives `visit` each batch with its results, in order, until it returns false. A batch that does not fit comes in
// parts; one that fails ends the command with a crash report. Outside training, wrong data is a plain InputError.
Coverage for_each_result(const Experiment& experiment, CrashReporter& reporter, const InferenceJob& job,
                         const std::function<bool(const BatchResults&)>& visit);

// The batches for a score, to which the length filters do not apply unless the config asks for it. A sum over frames
// is taken on the chunks that the model is trained on; a metric needs whole sequences.
BatchingRules batching_for_frames(const Setup& setup);
BatchingRules batching_for_metrics(const Setup& setup);

}  // namespace rtrain
