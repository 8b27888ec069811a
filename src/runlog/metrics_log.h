#pragma once

#include <functional>

#include "base/path.h"
#include "base/value.h"
#include "runlog/history.h"

namespace rtrain {

// Appends to a run's metrics.jsonl.
class MetricsLog {
 public:
  // First cuts off a line that a kill left unfinished, and the last lines back to one that `keep` accepts.
  MetricsLog(Path file, const std::function<bool(const Value& event)>& keep);
  MetricsLog(const MetricsLog&) = delete;
  MetricsLog& operator=(const MetricsLog&) = delete;
  ~MetricsLog();

  void append(const Value& event);
  // Before a save, so that the lines that it follows outlast a power cut too.
  void sync();

 private:
  void check(bool succeeded) const;

  Path file_;
  int descriptor_ = -1;
};

// Enters the rate and the scores of a line whose event is "epoch".
void add_epoch_line(History& history, const Value& line);

// From the epoch lines. A missing file is an empty history.
History read_metrics_history(const Path& file);

}  // namespace rtrain
