#pragma once

#include <span>
#include <string>
#include <vector>

#include "inference/inference.h"
#include "search/hypotheses.h"

// From labels back to text, as it was written wherever the dataset still has it.
namespace rtrain {

class HypothesisTexts {
 public:
  // `search` has a `vocab_of`.
  HypothesisTexts(const Spec::Search& search, const Schema& schema);

  // For some hypotheses of one sequence of the batch. One from an n-best file keeps the words that the vocabulary
  // lacks.
  std::vector<std::string> of(std::span<const Hypothesis> hypotheses, const BatchResults& done, int64_t sequence) const;

 private:
  VocabularyPtr vocabulary_;
  bool has_words_;
  // Set if the search reorders the lists of a data key.
  std::string list_key_;
  VocabularyPtr list_vocabulary_;
};

class ReferenceTexts {
 public:
  // `target` names the data key, and `schema` is that of the dataset.
  ReferenceTexts(const Setting& target, const Experiment& experiment, const Schema& schema, std::string dataset);

  std::string of(const BatchResults& done, int64_t sequence) const;

 private:
  std::string decode(std::span<const int32_t> labels) const;

  std::string key_, where_, dataset_;
  VocabularyPtr vocabulary_;
};

}  // namespace rtrain
