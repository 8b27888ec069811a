#include "training/training_settings.h"

#include <algorithm>
#include <cmath>

#include "training/idle_options.h"

namespace rtrain {

TrainingSettings TrainingSettings::read(const Options& root) {
  return {.num_epochs = root.at_least("num_epochs", 1, 5),
          .time_limit_minutes = root.find("time_limit_minutes")
                                    ? std::optional(root.between("time_limit_minutes", 0, HUGE_VAL))
                                    : std::nullopt,
          .import_model = root.maybe<Path>("import_model_train_epoch1"),
          .learning_rate = LearningRateControl(root),
          .schedule = StepSchedule(root),
          .learner = LearnerSettings::read(root),
          .saves = SaveSettings::read(root),
          .journal = JournalSettings::read(root)};
}

void check_trainable(Experiment& experiment, const TrainingSettings& settings) {
  const Options& root = experiment.config.root();
  if (std::ranges::none_of(experiment.network().losses(), &LossInfo::trains)) {
    throw root.error("losses", "training needs a loss that is not as_error and whose scale is not 0");
  }
  if (!settings.learner.optimizer) {
    throw root.error("optimizer", "training needs one, such as `optimizer: {{class: adamw}}`");
  }
  experiment.require_keys(experiment.network().plan(true, {}), experiment.catalog.get("train").schema(), "train");
  for (const std::string& name : experiment.scoring.datasets) {
    experiment.require_keys(experiment.evaluation_plan(), experiment.catalog.get(name).schema(), name);
  }
  experiment.require_known_measure();
  warn_of_idle_options(root, settings);
}

}  // namespace rtrain
