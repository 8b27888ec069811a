#pragma once

#include "runtime/progress.h"
#include "training/training_settings.h"

namespace rtrain {

// Locks the run folder, meets the other ranks, and trains from the latest save to the last epoch. On a signal or at the
// time limit, which counts by `since_launch`, it saves and throws Exit.
void train(Experiment& experiment, const TrainingSettings& settings, const RankPlace& place,
           const Stopwatch& since_launch, bool profile);

}  // namespace rtrain
