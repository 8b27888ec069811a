#pragma once

#include <optional>
#include <string>
#include <vector>

#include "report/curve.h"
#include "report/html.h"

namespace rtrain {

// A line chart, drawn as SVG.
struct Chart {
  struct Line {
    // Decides the colour.
    size_t run = 0;
    Curve curve;
    // Tells one run's lines apart, such as "train" and "dev". Decides the dashes.
    std::string variant{};
    // Gets a ring.
    std::optional<double> best_x{};
  };

  // Nothing if there are no points.
  Html draw() const;

  std::string title;
  // "step" or "epoch"
  std::string x_name;
  // Otherwise the scale fits the values, and is logarithmic if they differ widely.
  bool from_zero = false;
  std::vector<Line> lines{};
};

// The CSS classes of whatever belongs to one run.
std::string run_classes(size_t run);

// Four digits at most: 0.001234, 12.5k.
std::string short_number(double number);

}  // namespace rtrain
