#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "ops/layout.h"
#include "search/scorer.h"

// CTC prefix scores (Graves, 2008; Watanabe et al., 2017): a hypothesis scores the log-probability of all label
// sequences that start with it, and, once it has ended, that of itself. Every label is scored, not only a few likely
// ones.
namespace rtrain {

struct CtcLabels {
  // The column of the logits for each label of the search. That of the end is the blank's.
  std::vector<int64_t> columns;
  int64_t blank = 0;
  std::optional<int64_t> end;

  // Whether the search can choose a label that has the blank's number here, and that CTC thus never gives.
  bool blank_is_a_label() const { return blank < std::ssize(columns) && end != blank && columns[blank] == blank; }
};

// By kernels on a GPU, and otherwise by the plain path.
std::unique_ptr<Scoring> ctc_scoring(const Sequences& logits, const CtcLabels& labels);
std::unique_ptr<Scoring> plain_ctc_scoring(const Sequences& logits, const CtcLabels& labels);

}  // namespace rtrain
