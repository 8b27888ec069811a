#pragma once

#include <limits>
#include <optional>
#include <vector>

#include "search/hypotheses.h"
#include "search/scorer_set.h"

namespace rtrain {

struct BeamOptions {
  // The options beam_size, length_normalization_exponent and max_active_seqs.
  static BeamOptions read(const Options& options, const Alphabet& alphabet, const ScorerSet& scorers,
                          double default_exponent);

  int64_t size = 1;
  // The label that ends a hypothesis. Without one, all run to their limit of steps.
  std::optional<int64_t> end{};
  // A score is divided by the number of labels, the end included, to this power.
  double length_exponent = 0;
  // How many parts of its score a hypothesis reports: none, or one for each scorer.
  size_t num_parts = 0;
  // How many sources are searched at once. The others wait, and start in order as these end.
  int64_t max_active_sources = std::numeric_limits<int64_t>::max();
};

// Label-synchronous beam search. `run` has one hypothesis for each source, and each source has its own limit of steps.
// The results hold only what the search adds to those hypotheses. Of candidates with equal scores, that from the better
// hypothesis wins, and then the lower label.
std::vector<NBestList> beam_search(ScorerSet::Run& run, const Lengths& max_steps, const BeamOptions& options);

}  // namespace rtrain
