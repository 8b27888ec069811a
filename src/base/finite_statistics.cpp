#include "base/finite_statistics.h"

#include <cmath>

namespace rtrain {

FiniteStatistics::FiniteStatistics(const Array& array) {
  const Array doubles = array.cast(DType::float64);
  double sum = 0;
  for (const double x : doubles.values<double>()) {
    if (std::isfinite(x)) {
      sum += x;
      min = std::fmin(min, x);
      max = std::fmax(max, x);
    } else {
      ++non_finite;
    }
  }
  if (const auto finite = double(doubles.size() - non_finite); finite > 0) {
    mean = sum / finite;
    // A second pass, since a sum of plain squares loses a small spread around a large mean.
    double squares = 0;
    for (const double x : doubles.values<double>()) {
      squares += std::isfinite(x) ? (x - mean) * (x - mean) : 0;
    }
    stddev = std::sqrt(squares / finite);
  }
}

}  // namespace rtrain
