#pragma once

#include <cstdint>
#include <limits>
#include <vector>

namespace rtrain {

// A series of any length in bounded memory: when it grows too long, neighbouring points are joined.
class Curve {
 public:
  static constexpr int64_t kMaxPoints = 400;

  // One or more values in a row.
  struct Point {
    double first_x = 0;
    double last_x = 0;
    // These four leave out values that are not finite.
    double weighted_sum = 0;
    double weight = 0;
    double low = std::numeric_limits<double>::infinity();
    double high = -std::numeric_limits<double>::infinity();
    bool has_non_finite = false;

    double x() const { return (first_x + last_x) / 2; }
    bool has_mean() const { return weight > 0; }
    double mean() const { return weighted_sum / weight; }
    void absorb(const Point& next);
  };

  void add(double x, double y, double weight = 1);
  const std::vector<Point>& points() const { return points_; }

 private:
  std::vector<Point> points_;
  int64_t values_ = 0;
  int64_t values_per_point_ = 1;
};

}  // namespace rtrain
