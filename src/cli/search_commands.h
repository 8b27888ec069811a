#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/path.h"
#include "cli/commands.h"

// The commands that prepare a search's scorers and weights. Free of LibTorch's headers.
namespace rtrain {

struct PriorRequest {
  CheckpointChoice checkpoint;
  std::string dataset = "train";
  // Its output is logits.
  std::string node;
  // Empty for standard output.
  Path output;
};

// Writes the logarithm of the node's mean softmax.
void estimate_prior(const ConfigSource& source, const PriorRequest& request);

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

// Prints the best weights of the search that the metric reads, as --set arguments.
void tune(const ConfigSource& source, const TuneRequest& request);

}  // namespace rtrain
