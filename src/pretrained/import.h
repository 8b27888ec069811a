#pragma once

#include <string>

#include "base/path.h"

namespace rtrain {

// Writes a new folder with model.yaml and the model's own files. `model` is a folder, or else a name on the hub. An
// empty `revision` stands for the main branch.
void import_model(const std::string& model, const std::string& revision, const Path& output);

}  // namespace rtrain
