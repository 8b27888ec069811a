#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/network.h"

namespace rtrain {

struct Hypothesis {
  double score = 0;
  std::vector<int32_t> labels;
  // The unweighted scores that `score` is made of, in the order of Spec::Search::parts.
  std::vector<double> parts;
  // Whether the limit of length stopped it before its end.
  bool cut = false;
  // For a search that reorders a list: its place in that list.
  int64_t index = 0;
};

// Best first.
using NBestList = std::vector<Hypothesis>;

// The result of the search node `name`, on the host: a list for each sequence of the batch.
std::vector<NBestList> read_hypotheses(const NamedSequences& values, const std::string& name);

// A part with the weight 0 adds nothing, even if it is infinite.
double weighted_sum(std::span<const double> parts, std::span<const double> weights);
// Best first and NaN last; equals keep their order.
void sort_by_score(NBestList& list);

}  // namespace rtrain
