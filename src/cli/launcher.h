#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rtrain {

// Runs this executable with `arguments` as `count` local ranks, and gives the exit status of the run.
int launch_ranks(int64_t count, const std::vector<std::string>& arguments);

// Shows that another rank is gone, unless a launcher will name the cause, and gives this rank's exit status.
int exit_after_lost_rank(const std::string& message);

}  // namespace rtrain
