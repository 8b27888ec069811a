#pragma once

#include <optional>
#include <string>
#include <vector>

#include "inference/texts.h"

namespace rtrain {

// One entry of `outputs`. It takes a node's results, or a data key, apart into those of each sequence.
class NamedOutput {
 public:
  NamedOutput(std::string name, const Setting& setting, const Experiment& experiment);

  const std::string& name() const { return name_; }
  bool is_search() const { return spec_.search.has_value(); }
  // Whether it is a search with a vocabulary.
  bool has_text() const { return texts_.has_value(); }

  // As an HDF file holds it: of a search, the best hypothesis.
  Field field() const;
  std::vector<Array> arrays(const Batch& batch, const Results& results) const;
  // As a line of JSON holds it.
  Value::List values(const BatchResults& done) const;

  std::vector<NBestList> hypotheses(const Results& results) const { return read_hypotheses(results.values, source_); }
  const HypothesisTexts& texts() const { return *texts_; }

 private:
  Value describe(const NBestList& list, const BatchResults& done, int64_t sequence) const;

  std::string name_, source_;
  Setting setting_;
  // Set if the source is a data key; otherwise `spec_` applies.
  std::optional<Field> data_field_;
  Spec spec_;
  VocabularyPtr vocabulary_;
  std::optional<HypothesisTexts> texts_;
};

}  // namespace rtrain
