#pragma once

#include "config/options.h"
#include "training/training_settings.h"

namespace rtrain {

// Warns of each option of training that has no effect together with the others.
void warn_of_idle_options(const Options& root, const TrainingSettings& settings);

}  // namespace rtrain
