#pragma once

#include <string>

#include "formats/pending_folder.h"

// What `import` and `export` write: a config with all that it reads.
namespace rtrain {

constexpr const char* kModelConfigName = "model.yaml";

// Adds the config, checks that it builds and that its weights fit, and commits the folder.
void complete_model_folder(PendingFolder& folder, const std::string& config);

}  // namespace rtrain
