#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/path.h"
#include "base/rng.h"
#include "data/batching.h"

// What the command line can ask of the engine. Free of LibTorch's headers.
namespace rtrain {

class Catalog;
class Config;

struct ConfigSource {
  Path file;
  // The values of --set.
  std::vector<std::string> assignments;
};

struct CheckpointChoice {
  // Wins unless it is empty.
  Path file;
  // A number, "best" or "last".
  std::string epoch = "last";
};

void train(const ConfigSource& source, bool profile);

struct ForwardRequest {
  CheckpointChoice checkpoint;
  std::string dataset = "dev";
  // In place of the dataset.
  std::vector<std::string> inputs;
  // Empty for standard output, and for the default format.
  Path output;
  std::string format;
};

void forward(const ConfigSource& source, const ForwardRequest& request);

void print_evaluation(const ConfigSource& source, const CheckpointChoice& checkpoint, const std::string& dataset,
                      bool as_json);

// Builds everything without training, and prints the datasets and the graph.
void check(const ConfigSource& source);

// Runs the batch of a crash report again, and says whether it failed. The findings go to `findings`, or are printed.
bool replay(const Path& folder, const Path& findings);

// How training would load a dataset.
struct DataSettings {
  BatchingRules batching;
  Rng rng;
  int64_t loader_threads;
};

// For a command that needs only a dataset. Refuses unknown keys outside the network.
DataSettings read_data_settings(const Config& config, Catalog& catalog, const std::string& dataset);

// The model files of a run's latest or best epochs.
std::vector<Path> choose_checkpoints(const ConfigSource& source, int64_t count, bool best);

}  // namespace rtrain
