#pragma once

#include <span>
#include <vector>

#include "search/hypotheses.h"
#include "search/scorer_set.h"

namespace rtrain {

// The label sequences in the beams of a search that goes frame by frame, with what its scorers say of them. One may
// stay for many frames, so it is scored once, when it is made. It starts with an empty one for each source.
class Prefixes {
 public:
  Prefixes(const ScorerSet& scorers, const Layout& sources, std::span<const Sequences> inputs, Context& context);

  int64_t size() const { return std::ssize(prefixes_); }
  // Equal for equal labels; see key_with.
  uint64_t key(int64_t index) const { return prefixes_[index].key; }
  // Extensions::kNoLabel for an empty one.
  int64_t last_label(int64_t index) const;

  // The weighted sum of the scorers, and the same with one more label.
  double score(int64_t index) const { return prefixes_[index].score; }
  double score_with(int64_t index, int64_t label) const;

  // `spans` is empty, or has an entry for each of `next`.
  void extend(const Extensions& next, const std::vector<LabelSpan>& spans = {});

  // With the scorers' parts, which include the label `end`, and without a score.
  Hypothesis finished(int64_t index, int64_t end) const;

 private:
  // Every label that has entered a beam points back to the one before it.
  struct Link {
    int64_t previous;
    int32_t label;
    LabelSpan span;
  };

  struct Prefix {
    uint64_t key = 0;
    int64_t last_link = -1;
    double score = 0;
    std::vector<double> parts{};
    // float32 [1, scorers, labels]: what each label would add to the parts.
    Array next{};
  };

  double added(const Prefix& prefix, size_t scorer, int64_t label) const;
  void score_new(const std::vector<int64_t>& indices);

  std::span<const double> weights_;
  ScorerSet::Run run_;
  std::vector<Prefix> prefixes_;
  std::vector<Link> links_;
};

}  // namespace rtrain
