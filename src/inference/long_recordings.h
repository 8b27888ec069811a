#pragma once

#include <optional>
#include <string>
#include <vector>

#include "inference/inference.h"

namespace rtrain {

// As for_each_result, for the recordings of `forward --input`. If the config has a TimedOutput, one that is longer than
// a window goes through the network in windows, and `visit` gets its best hypothesis as if it had gone whole.
void forward_recordings(const Experiment& experiment, CrashReporter& reporter, const Activity& activity,
                        const std::vector<std::string>& inputs, std::optional<int64_t> window_seconds,
                        const std::function<bool(const BatchResults&)>& visit);

}  // namespace rtrain
