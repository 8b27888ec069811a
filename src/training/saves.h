#pragma once

#include <cstdint>
#include <optional>
#include <vector>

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
  // What the saves have to know of the run.
  struct Facts {
    int64_t num_epochs;
    // False with `reduce_type: param`.
    bool ranks_share_weights;
    // Files that the config takes weights from. They are never replaced or deleted.
    std::vector<Path> inputs;
    LabelFingerprints labels;
  };

  Saves(const SaveSettings& settings, RunFolder run, Facts facts, const Ranks& ranks)
      : settings_(settings), run_(std::move(run)), facts_(std::move(facts)), ranks_(ranks) {}

  // The latest epoch with a save to go on from, damaged or not; 0 without one.
  int64_t latest_epoch() const;
  // Warns of newer ones that are damaged or incomplete, and deletes what a kill has left behind. It is an InputError if
  // going on from there would throw whole saves away.
  std::optional<Resumable> find_newest();

  // Further entries for each file that holds a model.
  void record_with_models(Value::Dict entries) { record_ = std::move(entries); }
  void save_inside_epoch(Learner& learner, const Position& position, double rate);
  void save_epoch(Learner& learner, const Position& position, double rate);
  // Whether a kill now would lose no step.
  bool covers(const Position& position) const { return saved_step_ == position.step; }
  void start_at(int64_t step) { saved_step_ = step; }

  // For the first rank. A file goes once the checkpoint of two epochs later is there, unless it is the only one to fall
  // back on in an unfinished run.
  void remove_old_optimizer_files(int64_t latest) const;
  // Deletes old checkpoints. Models after `epoch` were passed over on resuming, so they do not count as the latest.
  void clean_up(int64_t epoch, const History& history, const Ranking& ranking) const;

 private:
  Resumable read_epoch(int64_t epoch) const;
  Resumable read_state(StepPoint point) const;
  void refuse_to_overwrite(int64_t resumed_epoch) const;
  bool is_input(int64_t epoch) const;

  const SaveSettings& settings_;
  RunFolder run_;
  Facts facts_;
  Value::Dict record_;
  const Ranks& ranks_;
  int64_t saved_step_ = -1;
  // Kept beside the next one, in case that is damaged.
  std::optional<StepPoint> latest_state_;
};

}  // namespace rtrain
