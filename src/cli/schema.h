#pragma once

#include "base/value.h"

namespace rtrain {

class Registry;

// The JSON Schema of configs. Classes that were added to the registry at run time are listed without their options.
Value config_schema(Registry& registry);

// Writes the schema for the global registry to standard output.
void print_schema();

}  // namespace rtrain
