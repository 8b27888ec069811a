#pragma once

#include <cstdint>
#include <optional>

#include "checkpoint/run_folder.h"
#include "checkpoint/weights.h"
#include "distributed/ranks.h"
#include "training/learner.h"
#include "training/position.h"

namespace rtrain {

// The top-level options that say when a run is saved, and which checkpoints are kept.
struct SaveSettings {
  static SaveSettings read(const Options& root);

  int64_t every_epochs = 1;
  // For the saves inside an epoch; 0 turns either off.
  int64_t every_steps = 0;
  double every_minutes = 0;
  std::optional<Cleanup> cleanup;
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
  Checkpoint local;
};

// Writes and finds checkpoints and the saves inside epochs. All ranks make the same calls.
class Saves {
 public:
  Saves(const SaveSettings& settings, RunFolder run, int64_t num_epochs, const Ranks& ranks)
      : settings_(settings), run_(std::move(run)), num_epochs_(num_epochs), ranks_(ranks) {}

  // Warns of newer ones that are damaged or incomplete, and deletes the saves that a checkpoint has replaced.
  std::optional<Resumable> find_newest();

  bool has_any_after(int64_t epoch) const;

  void save_inside_epoch(Learner& learner, const Position& position, double rate);
  void save_epoch(Learner& learner, const Position& position, double rate);
  // Whether a kill now would lose no step.
  bool covers(const Position& position) const { return saved_step_ == position.step; }
  void start_at(int64_t step) { saved_step_ = step; }

  // Deletes old checkpoints. Models after `epoch` were passed over on resuming, so they do not count as the latest.
  void clean_up(int64_t epoch, const History& history, const Ranking& ranking) const;

 private:
  Resumable read_epoch(int64_t epoch) const;
  Resumable read_state(StepPoint point) const;

  const SaveSettings& settings_;
  RunFolder run_;
  int64_t num_epochs_;
  const Ranks& ranks_;
  int64_t saved_step_ = -1;
  // Kept beside the next one, in case that is damaged.
  std::optional<StepPoint> latest_state_;
};

}  // namespace rtrain
