#pragma once

#include <optional>

#include "optim/learning_rate.h"
#include "runtime/experiment.h"
#include "training/journal.h"
#include "training/learner.h"
#include "training/saves.h"

namespace rtrain {

// The settings of the parts that only training uses.
struct TrainingSettings {
  static TrainingSettings read(const Options& root);

  int64_t num_epochs;
  std::optional<double> time_limit_minutes;
  // The model that the first epoch starts from.
  std::optional<Path> import_model;
  LearningRateControl learning_rate;
  StepSchedule schedule;
  LearnerSettings learner;
  SaveSettings saves;
  JournalSettings journal;
};

// Refuses a config that lacks something for training, or whose datasets do not fit the network. Warns of options
// that have no effect.
void check_trainable(Experiment& experiment, const TrainingSettings& settings);

}  // namespace rtrain
