#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/error.h"

namespace rtrain {

// Another rank failed or was killed. The cause is that rank's to show.
class RankLost : public Error {
 public:
  using Error::Error;
};

// This process's place in a distributed run, from the variables of `--nproc`, torchrun or Slurm.
struct RankPlace {
  int64_t rank = 0;
  int64_t size = 1;
  // Among the ranks of this host.
  int64_t local_rank = 0;
  int64_t local_size = 1;

  // The ranks meet in this file or, without one, at a store that listens on `host` and `port`.
  std::string store_file{};
  std::string host{};
  uint16_t port = 0;
  // torchrun serves the store itself, and may keep it over restarts; otherwise the first rank serves it.
  bool store_is_served = false;
  int64_t restarts = 0;

  // The environment variable that `size` is from.
  const char* size_variable = "WORLD_SIZE";

  // Whether `--nproc` has started this process.
  bool is_launched() const { return !store_file.empty(); }
  bool on_one_host() const { return local_size == size; }

  static RankPlace from_environment();
};

// `--nproc` hands its ranks two files in memory, and names their descriptors in these variables.
inline constexpr const char* store_variable = "RTRAIN_STORE_FD";
inline constexpr const char* failures_variable = "RTRAIN_FAILURES_FD";

// Adds a rank to the list of failed ones in an appending file, and gives the first on that list.
int64_t record_failure(int descriptor, int64_t rank);

// Call before showing a failure. False if another rank of `--nproc` failed earlier: then only its cause is shown.
bool claim_failure();
// Whether this process has begun to show a failure of its own.
bool has_claimed_failure();

// Shows that another rank is gone, unless a launcher will name the cause, and gives this rank's exit status.
int exit_after_lost_rank(const std::string& message);

// A rank that fails cannot join the threads that talk to the others, and those go on calling LibTorch. Its process
// must then end without running static destructors, which would take LibTorch apart under them.
void note_abandoned_threads();
bool has_abandoned_threads();

}  // namespace rtrain
