#pragma once

#include <cstdint>
#include <limits>

#include "base/array.h"

namespace rtrain {

// Over the finite values of an array; NaN if there are none.
struct FiniteStatistics {
  explicit FiniteStatistics(const Array& array);

  static constexpr double kNone = std::numeric_limits<double>::quiet_NaN();
  double min = kNone;
  double max = kNone;
  double mean = kNone;
  double stddev = kNone;
  int64_t non_finite = 0;
};

}  // namespace rtrain
