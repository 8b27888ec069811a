#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "config/options.h"
#include "data/arrangement.h"

namespace rtrain {

// The option `epoch_wise_filter`: in some epochs, only the shorter sequences.
class Curriculum {
 public:
  explicit Curriculum(const std::optional<Setting>& setting);

  void filter(Indices& items, const SortLength& length, int64_t epoch) const;

 private:
  struct Stage {
    int64_t first_epoch;
    int64_t last_epoch;
    double max_mean_length;
  };

  std::vector<Stage> stages_;
};

}  // namespace rtrain
