#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "checkpoint/run_folder.h"
#include "checkpoint/weights.h"
#include "data/batch.h"
#include "distributed/ranks.h"
#include "training/learner.h"

namespace rtrain {

// How far training has come, with the running sums of the current epoch.
struct Position {
  static Position from_value(const Value& value);
  Value to_value() const;

  int64_t epoch = 1;
  // The global step of the next batch.
  int64_t step = 0;
  Cursor cursor{};
  int64_t steps_since_update = 0;

  int64_t steps_in_epoch = 0;
  int64_t frames = 0;
  double seconds = 0;
  // The sum and the count of each reported loss, by name.
  std::map<std::string, std::pair<double, double>> totals{};
};

// The newest whole save of a run.
struct Resumable {
  bool inside_epoch = false;
  // At the end of an epoch, `position.epoch` is that epoch. RETURNN's files have no running sums.
  Position position;
  Checkpoint model;
  // Holds the optimizer's state; inside an epoch it is the same file.
  Checkpoint optimizer;
  // This rank's part of a save inside an epoch.
  Value local;
};

// Writes and finds checkpoints and the saves inside epochs. All ranks make the same calls.
class Saves {
 public:
  Saves(const Settings& settings, const Ranks& ranks) : settings_(settings), run_(*settings.run), ranks_(ranks) {}

  // Warns of newer ones that are damaged or incomplete, and deletes the saves that a checkpoint has replaced.
  std::optional<Resumable> find_newest();

  bool has_any_after(int64_t epoch) const;

  void save_inside_epoch(Learner& learner, const Position& position, double rate);
  void save_epoch(Learner& learner, const Position& position, double rate);
  // Whether a kill now would lose no step.
  bool covers(const Position& position) const { return saved_step_ == position.step; }
  void start_at(int64_t step) { saved_step_ = step; }

  // Models after `epoch` were passed over on resuming, so they do not count as the latest.
  void clean_up(int64_t epoch, const History& history) const;

 private:
  Resumable read_epoch(int64_t epoch) const;
  Resumable read_state(StepPoint point) const;

  const Settings& settings_;
  RunFolder run_;
  const Ranks& ranks_;
  int64_t saved_step_ = -1;
  // Kept beside the next one, in case that is damaged.
  std::optional<StepPoint> latest_state_;
};

}  // namespace rtrain
