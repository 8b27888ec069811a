#pragma once

#include <string>

#include "config/options.h"

// Users' own code. It runs only if the config names it.
namespace rtrain {

class Registry;

// Adds the classes of the libraries under the key `plugins`, each once a process.
void load_plugins(const Options& root, Registry& registry);

using PluginEntry = void (*)(Registry& registry);
// An optional part of rtrain that runs users' code. `reason` is the setting that needs it.
PluginEntry open_part_as_plugin(const std::string& part, const Setting& reason);

// From now on these two refuse, with this advice.
void forbid_code(std::string advice);
bool has_loaded_code();

}  // namespace rtrain
