#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/loader.h"
#include "diagnostics/signals.h"
#include "runtime/experiment.h"
#include "runtime/failure.h"

namespace rtrain {

// What a command is doing, as far as a crash report cares.
struct Activity {
  // "training", "scoring dev" ...
  std::string name;
  // The plan.
  bool with_losses = false;
  std::vector<std::string> values{};
};

struct CrashReport {
  // For the terminal.
  std::string summary;
  bool has_culprits = false;
};

// Writes the reports of one command. From its construction on, fatal signals get one too.
class CrashReporter {
 public:
  CrashReporter(const Experiment& experiment, int64_t rank);

  // Call before each batch.
  void note_batch(const Activity& activity, const Batch& batch, const Pass& pass);
  // A step's line of metrics; the latest go into the report.
  void note_step(Value line);

  // Saves the batch and the weights, lets a fresh process find the cause, and writes the report.
  CrashReport write(const Failure& failure, const Activity& activity, const Batch& batch, const Pass& pass) const;
  // Also shows it, and throws Exit.
  [[noreturn]] void fail(const Failure& failure, const Activity& activity, const Batch& batch, const Pass& pass) const;

  // The loader's next batch; a sequence that cannot be read gets a report.
  std::optional<Batch> next_batch(Loader& loader, const Activity& activity, const Pass& pass,
                                  const std::function<void()>& before_failing = nullptr) const;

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
