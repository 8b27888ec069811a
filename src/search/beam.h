#pragma once

#include <vector>

#include "search/hypotheses.h"
#include "search/scorer_set.h"

namespace rtrain {

struct BeamOptions {
  int64_t size = 1;
  // The label that ends a hypothesis.
  int64_t end = 0;
  // A score is divided by the number of labels, the end included, to this power.
  double length_exponent = 0;
  // How many parts of its score a hypothesis keeps.
  size_t parts = 0;
};

// Label-synchronous beam search, for all sources at once; each has its own limit of steps. Of candidates with equal
// scores, that from the better hypothesis wins, and then the lower label.
std::vector<NBestList> beam_search(ScorerSet::Run& run, const Lengths& max_steps, const BeamOptions& options);

}  // namespace rtrain
