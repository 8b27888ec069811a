#pragma once

#include <memory>
#include <optional>
#include <string>

#include "runlog/metrics_log.h"
#include "runtime/setup.h"
#include "training/saves.h"

namespace rtrain {

class TensorBoardWriter;

// The top-level options that say how much a run writes about itself.
struct JournalSettings {
  static JournalSettings read(const Options& root);

  // Whether each step gets a line in the log, and not only in metrics.jsonl.
  bool log_steps = false;
  bool log_grad_norm = false;
  bool use_tensorboard = false;
};

// What a run writes about itself: metrics.jsonl, the learning_rate_file, config.json and TensorBoard's events.
// Every rank keeps the history; only the first writes.
class Journal {
 public:
  // Reads the history up to the point that the run goes on from, and warns of changes to the config. Writes nothing.
  Journal(const Setup& setup, const Ranks& ranks, const std::optional<Resumable>& resumed);
  ~Journal();

  const History& history() const { return history_; }
  // Whether the run was killed between saving the resumed epoch and writing its line.
  bool lacks_resumed_epoch() const { return lacks_resumed_epoch_; }

  // Cuts the files back to that point, and records the config. Call it before adding anything.
  void open(const JournalSettings& settings);
  void add_step(const Value& line);
  // `samples` and `counts` have an entry for each dataset.
  void add_epoch(const Position& position, double rate, const Scores& scores, const Value::Dict& samples,
                 const Value::Dict& counts);
  void sync();

 private:
  void report_config_changes() const;
  void keep_earlier_history() const;

  const Setup& setup_;
  const Ranks& ranks_;
  // Nothing in a new run.
  std::optional<Position> resumed_;
  History history_;
  // The epochs whose scores stay.
  int64_t scored_epochs_ = 0;
  bool lacks_resumed_epoch_ = false;
  std::optional<MetricsLog> metrics_;
  std::unique_ptr<TensorBoardWriter> tensorboard_;
};

}  // namespace rtrain
