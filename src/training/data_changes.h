#pragma once

#include "data/loader.h"
#include "runtime/setup.h"
#include "training/position.h"

// Notices when a run goes on with other data than it was saved with.
namespace rtrain {

// Keeps the fingerprints of the epoch that `loader` reads, and of the evaluation sets, in `position`.
void record_data(Position& position, Setup& setup, const Loader& loader);

// For a position that comes from a save. Inside an epoch that has become shorter, it moves the cursor to the end.
void compare_data(Position& position, Setup& setup, Shard shard, bool inside_epoch);

}  // namespace rtrain
