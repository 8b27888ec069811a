#pragma once

#include <string>
#include <vector>

#include "diagnostics/signals.h"
#include "runtime/experiment.h"
#include "runtime/failure.h"

namespace rtrain {

// What a command is doing, as far as a crash report cares.
struct Activity {
  // "training", "scoring dev" ...
  std::string name;
  // The arguments of Network::plan.
  bool with_losses = false;
  std::vector<std::string> values{};
};

struct CrashReport {
  // For the terminal.
  std::string summary;
  bool has_culprits = false;
};

// Listens to the batches and steps of a command, and writes a report when one fails. While it lives, fatal signals get
// a report too.
class CrashReporter {
 public:
  CrashReporter(const Experiment& experiment, int64_t rank);

  // Call before each batch.
  void note_batch(const Activity& activity, const Batch& batch, const Pass& pass);
  // A step's line of metrics; the latest go into the report.
  void note_step(Value line);

  // Saves the batch and the weights, lets a fresh process find the cause, and writes the report.
  CrashReport write(const Failure& failure, const Activity& activity, const Batch& batch, const Pass& pass) const;
  // Also shows it, and throws Exit. The batch is empty if the failure came while reading it.
  [[noreturn]] void fail(const Failure& failure, const Activity& activity, const Batch& batch, const Pass& pass) const;

 private:
  Value first_report(const Failure& failure, const Activity& activity, const Batch& batch, const Pass& pass) const;
  Path new_folder(const Pass& pass) const;

  const Experiment& experiment_;
  Path crash_folder_;
  std::string rank_suffix_;
  FatalSignalReport fatal_signals_;
  Value::List recent_steps_;
};

}  // namespace rtrain
