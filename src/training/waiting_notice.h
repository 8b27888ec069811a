#pragma once

#include <thread>

#include "distributed/rank_place.h"

namespace rtrain {

// Lives while a rank waits to meet the others. If that takes long, it says so now and then, and lets a stop signal end
// the process, which has nothing to save yet.
class WaitingNotice {
 public:
  explicit WaitingNotice(const RankPlace& place);

 private:
  std::jthread thread_;
};

}  // namespace rtrain
