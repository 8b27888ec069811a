#include "metrics/weight_tuning.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "base/rng.h"

namespace rtrain {
namespace {

using Counts = TextMetric::Counts;
using Weights = std::vector<double>;

constexpr int kRestarts = 12;
// A narrower stretch of a weight is rounding noise, or would not hold beyond these lists.
constexpr double kLeastWidth = 1e-4;

double score_of(const RatedHypothesis& hypothesis, const Weights& weights) {
  return std::inner_product(weights.begin(), weights.end(), hypothesis.parts.begin(), 0.0);
}

void add(Counts& total, const Counts& counts, double factor) {
  total.resize(counts.size());
  for (size_t i = 0; i < counts.size(); ++i) {
    total[i] += factor * counts[i];
  }
}

// A hypothesis's score as a function of one weight. It wins from the weight `start` on.
struct Line {
  double slope;
  double offset;
  const Counts* counts;
  double start = -std::numeric_limits<double>::infinity();
};

// The winners of a list as the weight `index` rises. That entry of `weights` is 0.
std::vector<Line> upper_envelope(const RatedList& list, const Weights& weights, size_t index) {
  std::vector<Line> lines;
  lines.reserve(list.size());
  for (const RatedHypothesis& hypothesis : list) {
    lines.push_back({hypothesis.parts[index], score_of(hypothesis, weights), &hypothesis.counts});
  }
  std::ranges::stable_sort(lines, {}, [](const Line& line) { return std::pair(line.slope, -line.offset); });

  std::vector<Line> winners;
  for (Line line : lines) {
    if (!winners.empty() && winners.back().slope == line.slope) {
      continue;
    }
    // The first winner starts at minus infinity, so it stays.
    for (; !winners.empty(); winners.pop_back()) {
      line.start = (winners.back().offset - line.offset) / (line.slope - winners.back().slope);
      if (line.start > winners.back().start) {
        break;
      }
    }
    winners.push_back(line);
  }
  return winners;
}

// The number with the fewest decimals in the middle half of a stretch.
double round_middle(double low, double high) {
  const double middle = (low + high) / 2;
  for (double scale = 1;; scale *= 10) {
    const double rounded = std::round(middle * scale) / scale;
    if (std::abs(rounded - middle) <= (high - low) / 4) {
      return rounded == 0 ? 0 : rounded;
    }
  }
}

// The middle of the stretch of weight `index` in which the metric is best; of equals, the widest.
double best_along(const std::vector<RatedList>& lists, const TextMetric& metric, Weights weights, size_t index,
                  const WeightRange& range) {
  struct Change {
    double at;
    const Counts* from;
    const Counts* to;
  };
  double best = std::exchange(weights[index], 0);
  Counts total;
  std::vector<Change> changes;
  for (const RatedList& list : lists) {
    const std::vector<Line> winners = upper_envelope(list, weights, index);
    add(total, *winners.front().counts, 1);
    for (size_t i = 1; i < winners.size(); ++i) {
      if (*winners[i - 1].counts != *winners[i].counts) {
        changes.push_back({winners[i].start, winners[i - 1].counts, winners[i].counts});
      }
    }
  }
  std::ranges::sort(changes, {}, &Change::at);

  double best_value = 0;
  double best_width = 0;
  for (size_t i = 0; i <= changes.size(); ++i) {
    const double low = i == 0 ? range.low : std::max(range.low, changes[i - 1].at);
    const double high = i == changes.size() ? range.high : std::min(range.high, changes[i].at);
    const double value = metric.value(total);
    const bool wins = value == best_value ? high - low > best_width : is_better(metric, value, best_value);
    if (high - low >= kLeastWidth && (best_width == 0 || wins)) {
      // Where the lists set no limit, they give no reason to go far from the last change either.
      const double from = low == range.low && high != range.high ? std::max(low, high - 1) : low;
      const double to = high == range.high && low != range.low ? std::min(high, low + 1) : high;
      best = round_middle(from, to);
      best_value = value;
      best_width = high - low;
    }
    if (i < changes.size()) {
      add(total, *changes[i].from, -1);
      add(total, *changes[i].to, 1);
    }
  }
  return best;
}

struct Point {
  Weights weights;
  double value;
};

Point descend(const std::vector<RatedList>& lists, const TextMetric& metric, const Weights& start,
              const std::vector<WeightRange>& ranges) {
  Point best{start, metric_at(lists, metric, start)};
  for (bool improved = true; std::exchange(improved, false);) {
    for (size_t index = 0; index < ranges.size(); ++index) {
      if (ranges[index].low == ranges[index].high) {
        continue;
      }
      Weights weights = best.weights;
      weights[index] = best_along(lists, metric, weights, index, ranges[index]);
      if (const double value = metric_at(lists, metric, weights); is_better(metric, value, best.value)) {
        best = {std::move(weights), value};
        improved = true;
      }
    }
  }
  return best;
}

}  // namespace

bool is_better(const TextMetric& metric, double a, double b) { return metric.higher_is_better() ? a > b : a < b; }

double metric_at(const std::vector<RatedList>& lists, const TextMetric& metric, const Weights& weights) {
  Counts total;
  for (const RatedList& list : lists) {
    const auto winner = std::ranges::max_element(list, {}, [&](const auto& entry) { return score_of(entry, weights); });
    add(total, winner->counts, 1);
  }
  return metric.value(total);
}

Weights tune_weights(const std::vector<RatedList>& lists, const TextMetric& metric, const Weights& start,
                     const std::vector<WeightRange>& ranges) {
  Point best = descend(lists, metric, start, ranges);
  Rng rng(0);
  for (int restart = 0; restart < kRestarts; ++restart) {
    Weights weights = start;
    for (size_t i = 0; i < weights.size(); ++i) {
      const double moved = std::round(weights[i] * 10 + double(rng.between(-10, 10))) / 10;
      weights[i] = std::clamp(moved, ranges[i].low, ranges[i].high);
    }
    if (Point point = descend(lists, metric, weights, ranges); is_better(metric, point.value, best.value)) {
      best = std::move(point);
    }
  }
  return best.weights;
}

}  // namespace rtrain
