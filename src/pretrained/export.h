#pragma once

#include "runtime/checkpoint_choice.h"
#include "runtime/experiment.h"

namespace rtrain {

// Writes a new folder with model.yaml, the weights and the vocabularies. That of an imported model is also one of
// `transformers`.
void export_model(Experiment& experiment, const CheckpointChoice& choice, const Path& output);

}  // namespace rtrain
