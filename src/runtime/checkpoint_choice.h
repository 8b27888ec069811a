#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/path.h"

namespace rtrain {

class Setup;
struct Checkpoint;

// The options --checkpoint and --epoch.
struct CheckpointChoice {
  // Wins unless it is empty.
  Path file;
  // A number, "best" or "last".
  std::string epoch = "last";
};

// Nothing if the last epoch is wanted and the run has none yet. A damaged last checkpoint gives way to the one before.
std::optional<Checkpoint> read_chosen_checkpoint(const Setup& setup, const CheckpointChoice& choice);

// The model files of a run's best or latest epochs. They warn if one that belongs among them has no checkpoint.
std::vector<Path> best_checkpoints(const Setup& setup, int64_t count);
std::vector<Path> last_checkpoints(const Setup& setup, int64_t count, int64_t save_interval);

}  // namespace rtrain
