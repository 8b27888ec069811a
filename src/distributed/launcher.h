#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "distributed/rank_place.h"

namespace rtrain {

// Runs this executable with `arguments` as `count` local ranks, and gives the exit status of the run.
int launch_ranks(int64_t count, const std::vector<std::string>& arguments);

}  // namespace rtrain
