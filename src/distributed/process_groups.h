#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "distributed/rank_place.h"

namespace rtrain {

// Starts to sum a tensor over all ranks, in place; the result waits for that. Both throw RankLost.
using StartSum = std::function<std::function<void()>(const at::Tensor&)>;

// All that rtrain uses of c10d. Each group orders its own sums and never waits for another's.
struct ProcessGroups {
  StartSum numbers;
  StartSum tensors;
  // Between hosts, gives up on a rank that has been silent for a minute. The other two wait for as long as it takes.
  StartSum heartbeat;
};

// Waits for all ranks. `tensors` serves those on `device`.
ProcessGroups connect_ranks(const RankPlace& place, at::Device device);

}  // namespace rtrain
