#pragma once

#include "runtime/experiment.h"

namespace rtrain {

// Reads every sequence of every dataset, and lists on standard output those that are broken, too short for their
// target, or mostly unknown labels. If any is broken, it ends with an InputError.
void check_all_sequences(Experiment& experiment);

}  // namespace rtrain
