#pragma once

#include <optional>
#include <string>
#include <vector>

#include "inference/inference.h"
#include "search/hypotheses.h"

namespace rtrain {

// The labels [first, end) of a hypothesis, without the separators around them.
struct WordOfLabels {
  std::string text;
  int64_t first, end;
};

// A config's only output, if it knows the frames of its labels: a search, or an alignment.
class TimedOutput {
 public:
  // Nothing for any other `outputs`.
  static std::optional<TimedOutput> find(const Experiment& experiment);

  // What a plan must ask for, beside the output itself.
  std::vector<std::string> further_values() const;
  // For an alignment with a data key, that key.
  const std::optional<std::string>& target_key() const { return target_key_; }
  const Vocabulary& vocabulary() const { return *vocabulary_; }
  bool is_alignment() const { return spec_.alignment.has_value(); }
  bool has_own_words() const { return spec_.search && spec_.search->has_words; }
  bool has_segments() const { return spec_.search && spec_.search->frames == Spec::Search::Frames::of_segments; }

  // The best of each sequence, with spans.
  NBestList read(const Results& results) const;
  // That of the frames which the spans count. It is an InputError if their times are not known.
  const Layout& frames(const Results& results) const;
  // The opposite of these two, for one sequence.
  Results as_results(const Hypothesis& hypothesis, const LayoutPtr& frames) const;

  std::vector<WordOfLabels> words_of(const Hypothesis& hypothesis) const;

 private:
  TimedOutput(Setting setting, Spec spec, VocabularyPtr vocabulary)
      : setting_(std::move(setting)),
        node_(setting_.as<std::string>()),
        spec_(std::move(spec)),
        vocabulary_(std::move(vocabulary)) {}

  Setting setting_;
  std::string node_;
  Spec spec_;
  VocabularyPtr vocabulary_;
  std::optional<std::string> target_key_;
};

}  // namespace rtrain
