#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/experiment.h"
#include "search/hypotheses.h"

namespace rtrain {

// One entry of `outputs`. It takes a node's results, or a data key, apart into those of each sequence.
class NamedOutput {
 public:
  NamedOutput(std::string name, const Setting& setting, const Experiment& experiment);

  const std::string& name() const { return name_; }
  bool is_search() const { return spec_.search.has_value(); }
  // Whether it is a search with a vocabulary.
  bool has_text() const { return vocabulary_ != nullptr; }

  // As an HDF file holds it: of a search, the best hypothesis.
  Field field() const;
  std::vector<Array> arrays(const Batch& batch, const Results& results) const;
  // As a line of JSON holds it.
  Value::List values(const Batch& batch, const Results& results) const;

  std::vector<NBestList> hypotheses(const Results& results) const { return read_hypotheses(results.values, source_); }
  std::string text_of(const Hypothesis& hypothesis) const { return vocabulary_->text_of(hypothesis.labels); }

 private:
  Value describe(const NBestList& list) const;

  std::string name_, source_;
  Setting setting_;
  // Set if the source is a data key; otherwise `spec_` applies.
  std::optional<Field> data_field_;
  Spec spec_;
  VocabularyPtr vocabulary_;
};

}  // namespace rtrain
