#pragma once

#include "config/config.h"
#include "config/registry.h"

namespace rtrain {

// The global registry, with all built-in classes.
Registry& all_classes();

// Adds those of the config's `plugins`, and gives the config back.
Config with_plugins_loaded(Config config);

}  // namespace rtrain
