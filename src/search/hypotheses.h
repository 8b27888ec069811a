#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/network.h"

namespace rtrain {

// The frames of a search's first input that a label lies in, and the probability that the model gave it.
struct LabelSpan {
  int64_t begin = 0;
  int64_t end = 0;
  float confidence = 1;
};

struct SpeltWord {
  // Without a space.
  std::string text;
  // How many labels the hypothesis has up to the end of this word.
  int64_t end = 0;
};

struct Hypothesis {
  double score = 0;
  std::vector<int32_t> labels;
  // The unweighted scores that `score` is made of, in the order of Spec::Search::parts.
  std::vector<double> parts;
  // Whether the limit of length stopped it before its end.
  bool cut = false;
  // For a search that reorders a list: its place in that list.
  int64_t index = 0;
  // One for each label, or none if the search does not know them or nothing reads them.
  std::vector<LabelSpan> spans{};
  // See Spec::Search::has_words.
  std::vector<SpeltWord> words{};
};

// Best first.
using NBestList = std::vector<Hypothesis>;

// The result of the search node `name`, on the host: a list for each sequence of the batch.
std::vector<NBestList> read_hypotheses(const NamedSequences& values, const std::string& name);

// The opposite. `sources` has one sequence for each list.
NamedSequences as_results(const std::vector<NBestList>& lists, const Spec::Search& search, const LayoutPtr& sources,
                          const std::string& name);

// For each CTC path, the labels that it spells, with their spans. `log_probs` has that of each frame's label.
NBestList hypotheses_of_paths(const Sequences& paths, const at::Tensor& log_probs, int64_t blank);
std::string text_of(const std::vector<SpeltWord>& words);

// A part with the weight 0 adds nothing, even if it is infinite.
double weighted_sum(std::span<const double> parts, std::span<const double> weights);
// Best first and NaN last; equals keep their order.
void sort_by_score(NBestList& list);

}  // namespace rtrain
