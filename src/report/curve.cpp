#include "report/curve.h"

#include <algorithm>
#include <cmath>

namespace rtrain {

void Curve::Point::absorb(const Point& next) {
  last_x = next.last_x;
  weighted_sum += next.weighted_sum;
  weight += next.weight;
  low = std::min(low, next.low);
  high = std::max(high, next.high);
  has_non_finite = has_non_finite || next.has_non_finite;
}

void Curve::add(double x, double y, double weight) {
  if (values_ == kMaxPoints * values_per_point_) {
    for (int64_t i = 0; i < kMaxPoints / 2; ++i) {
      points_[i] = points_[2 * i];
      points_[i].absorb(points_[2 * i + 1]);
    }
    points_.resize(kMaxPoints / 2);
    values_per_point_ *= 2;
  }
  if (values_++ % values_per_point_ == 0) {
    points_.push_back({.first_x = x});
  }
  points_.back().absorb(std::isfinite(y) ? Point{x, x, y * weight, weight, y, y}
                                         : Point{.last_x = x, .has_non_finite = true});
}

}  // namespace rtrain
