#pragma once

#include <map>
#include <string>

#include "runtime/experiment.h"

namespace rtrain {

class Ranks;
struct InferenceJob;

// How much of a dataset one pass of the network has covered, and where it fell short.
struct Coverage {
  // Of the hypotheses of one search.
  struct Cuts {
    Spec::Search search;
    int64_t best = 0;
    int64_t all = 0;
    // Of a sequence whose best hypothesis was cut, if this rank saw one.
    std::string example_tag{};
  };

  int64_t sequences = 0;
  // Those of them that the length filters or chunking took out.
  int64_t dropped = 0;
  // For each search that has a limit of length.
  std::map<std::string, Cuts> cuts{};

  // `results` have the output `cut` of each of those searches.
  void count_cuts(const Batch& batch, const Results& results);
  void sum_over(const Ranks& ranks);
  // Warns of dropped sequences and cut hypotheses.
  void report(const Experiment& experiment, const InferenceJob& job) const;
};

}  // namespace rtrain
