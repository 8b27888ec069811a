#pragma once

#include <vector>

#include "checkpoint/label_fingerprint.h"
#include "runtime/checkpoint_choice.h"
#include "runtime/experiment.h"

// Which of an experiment's parameters a command needs, and where their values come from.
namespace rtrain {

// Those that a checkpoint holds: all but the nodes that only a search uses.
std::vector<NamedParameter> model_parameters(const Experiment& experiment);

// Of the data keys that training reads.
LabelFingerprints model_labels(const Experiment& experiment);

// Loads the parameters for a command that runs `plan` and does not train. Gives the checkpoint's epoch, or 0.
int64_t load_for_inference(Experiment& experiment, const CheckpointChoice& choice, const Plan& plan,
                           Network::Use use = Network::Use::inference);

// An InputError unless the key `pretrained` has all parameters that it does not call fresh. Reads no more than it must.
void check_pretrained(const Experiment& experiment);

struct TrainingStart {
  // Those to train and save.
  std::vector<NamedParameter> parameters;
  // What a checkpoint of them must record beside its tensors.
  Value::Dict record;
};

// Loads the parameters from `checkpoint`, if there is one, and from the preloads, and draws start values for the rest.
TrainingStart load_for_training(Experiment& experiment, const Checkpoint* checkpoint, bool first_epoch);

}  // namespace rtrain
