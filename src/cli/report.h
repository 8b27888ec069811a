#pragma once

#include <string>
#include <vector>

#include "base/path.h"

namespace rtrain {

// `rtrain report`: one HTML page about the runs of these configs, on standard output if `output` is empty.
// A run folder may stand in place of its config.
void run_report(const std::vector<Path>& configs, const std::vector<std::string>& assignments, const Path& output);

}  // namespace rtrain
