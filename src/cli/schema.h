#pragma once

namespace rtrain {

// Writes the JSON Schema of configs to standard output.
void print_schema();

}  // namespace rtrain
