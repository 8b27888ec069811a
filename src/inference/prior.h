#pragma once

#include <string>
#include <vector>

#include "runtime/checkpoint_choice.h"
#include "runtime/experiment.h"

namespace rtrain {

// Loads the weights, and gives the logarithm of the mean softmax of `node`, whose output is logits, over a dataset.
std::vector<double> estimate_prior(Experiment& experiment, const CheckpointChoice& checkpoint,
                                   const std::string& dataset, const std::string& node);

}  // namespace rtrain
