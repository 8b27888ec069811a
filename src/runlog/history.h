#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "base/path.h"
#include "base/value.h"

namespace rtrain {

using Scores = std::map<std::string, double>;

struct EpochRecord {
  double learning_rate = 0;
  Scores scores;
  // RETURNN's ":meta:" entries, which are kept but not used.
  Value::Dict notes;
};

using History = std::map<int64_t, EpochRecord>;

// RETURNN's learning_rate_file. A missing one is an empty history.
History read_learning_rate_file(const Path& file);
void write_learning_rate_file(const Path& file, const History& history);

// Says which epochs are better than others.
struct Ranking {
  // learning_rate_control_error_measure
  std::string measure;
  std::set<std::string> higher_is_better;

  // The named score, negated if higher is better.
  std::optional<double> badness(const Scores& scores, const std::string& name) const;
  // The name of the score that steers the rate and picks the best epoch.
  std::string main_score(const Scores& scores) const;

  // Those of `epochs` that have the named score (the main one for ""), best first, the earlier on a tie, NaN last.
  std::vector<int64_t> best_first(const History& history, const std::set<int64_t>& epochs,
                                  const std::string& name = {}) const;
};

}  // namespace rtrain
