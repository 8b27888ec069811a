#pragma once

#include <vector>

#include "metrics/text_metrics.h"

// Minimum error rate training (Och, 2003): the weights under which the winners of fixed lists have the best metric.
namespace rtrain {

struct RatedHypothesis {
  // Its score is their weighted sum. All are finite.
  std::vector<double> parts;
  TextMetric::Counts counts;
};

// Not empty. Of hypotheses with equal scores the first wins.
using RatedList = std::vector<RatedHypothesis>;

// A weight whose two ends are equal stays as it is.
struct WeightRange {
  double low;
  double high;
};

double metric_at(const std::vector<RatedList>& lists, const TextMetric& metric, const std::vector<double>& weights);

// Searches exactly along one weight at a time, from `start` and from some seeded points. The weights have few digits,
// and are `start` unless others are better.
std::vector<double> tune_weights(const std::vector<RatedList>& lists, const TextMetric& metric,
                                 const std::vector<double>& start, const std::vector<WeightRange>& ranges);

// Whether `a` is a better value of the metric than `b`.
bool is_better(const TextMetric& metric, double a, double b);

}  // namespace rtrain
