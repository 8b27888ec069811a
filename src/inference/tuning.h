#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/checkpoint_choice.h"
#include "runtime/experiment.h"

namespace rtrain {

struct TuneRequest {
  CheckpointChoice checkpoint;
  std::string dataset = "dev";
  // Empty for the only one.
  std::string metric;
  // The parts whose weights stay.
  std::vector<std::string> fixed;
  // How often a beam search may run.
  int64_t rounds = 6;
};

// Gives the best weights of the search that the metric reads, as values of --set. It takes the experiment over,
// because each round builds a new one and two models may not fit at once.
std::vector<std::string> tune_search(std::unique_ptr<Experiment> experiment, const TuneRequest& request);

}  // namespace rtrain
