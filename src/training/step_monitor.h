#pragma once

#include <optional>
#include <string>

#include "diagnostics/crash_report.h"
#include "training/journal.h"
#include "training/learner.h"
#include "training/position.h"

namespace rtrain {

inline const Activity& training_activity() {
  static const Activity activity{"training", true};
  return activity;
}

// "ce 2.931, ctc 0.52"
std::string describe_scores(const Scores& scores);

// Reads the numbers of each step one step late, when that no longer stalls the device. It writes the step's line, adds
// it to the epoch's totals in `position`, and ends the run with a crash report on an inf or nan.
class StepMonitor {
 public:
  struct PendingStep {
    Step step;
    Learner::DeferredOutcome outcome;
    // Of all ranks together.
    int64_t sequences = 0, frames = 0;
    double audio_seconds = 0;
    double seconds = 0;
  };

  StepMonitor(const Experiment& experiment, const JournalSettings& settings, const Ranks& ranks,
              CrashReporter& reporter, Journal& journal, Position& position)
      : experiment_(experiment),
        settings_(settings),
        ranks_(ranks),
        reporter_(reporter),
        journal_(journal),
        position_(position) {}

  // The step before it must have been flushed.
  void add(PendingStep step) { pending_ = std::move(step); }
  // Deals with the pending step, if there is one.
  void flush();

  // The mean losses of the epoch's flushed steps.
  Scores epoch_losses() const;

 private:
  void add_to_totals(const std::string& name, double sum, double count);
  [[noreturn]] void fail_not_finite(const Step& step, const StepOutcome& outcome) const;

  const Experiment& experiment_;
  const JournalSettings& settings_;
  const Ranks& ranks_;
  CrashReporter& reporter_;
  Journal& journal_;
  Position& position_;
  std::optional<PendingStep> pending_;
};

}  // namespace rtrain
