#pragma once

#include <string>
#include <vector>

#include "base/path.h"

// The work of `rtrain checkpoint`. Inputs may be in any format of formats/checkpoint_file.h, and are read tensor by
// tensor. `key` is where they hold the model; see Checkpoint::model.
namespace rtrain {

// Prints each tensor's name, shape, type, statistics and count of non-finite values to standard output.
void inspect_checkpoint(const Path& file, bool as_json);

// Writes the mean of the models, with the epoch and step of the latest.
void average_checkpoints(const std::vector<Path>& files, const Path& output, const std::string& key = "model");

// Writes the model as safetensors.
void export_checkpoint(const Path& file, const Path& output, const std::string& key = "model");

}  // namespace rtrain
