#pragma once

#include "base/path.h"
#include "base/value.h"

namespace rtrain {

// Runs the batch of a crash report again, and looks for the sequences that are to blame. The findings have the entries
// `reproduced`, `culprit_seq_tags` and `verdict`, and `error` and `node` too if the batch failed again.
Value replay_crash(const Path& folder);

}  // namespace rtrain
