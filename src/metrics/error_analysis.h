#pragma once

#include <array>
#include <deque>
#include <string>
#include <vector>

#include "metrics/word_alignment.h"

namespace rtrain {

// The word errors of a whole set, as sclite counts them.
class ErrorAnalysis {
 public:
  struct Counts {
    // By Edit.
    std::array<int64_t, 4> edits{};

    int64_t operator[](Edit edit) const { return edits[size_t(edit)]; }
    int64_t errors() const { return (*this)[Edit::substitution] + (*this)[Edit::deletion] + (*this)[Edit::insertion]; }
    // Of the references.
    int64_t words() const { return (*this)[Edit::correct] + (*this)[Edit::substitution] + (*this)[Edit::deletion]; }
  };

  struct Sequence {
    std::string tag, reference, hypothesis;
    // They point into the two texts.
    std::vector<AlignedWords> pairs{};
    Counts counts{};
  };

  struct Confusion {
    AlignedWords pair;
    int64_t count;
  };

  void add(std::string tag, std::string reference, std::string hypothesis);

  const std::deque<Sequence>& sequences() const { return sequences_; }
  const Counts& total() const { return total_; }
  // Those with errors, the most first.
  std::vector<const Sequence*> worst(size_t count) const;
  // Of one kind of error, the commonest first.
  std::vector<Confusion> commonest(Edit edit, size_t count) const;
  // The middle 95% of the error rates of sets that are drawn from these sequences (Bisani and Ney, 2004).
  std::pair<double, double> bootstrap_interval() const;

 private:
  std::deque<Sequence> sequences_;
  Counts total_;
};

}  // namespace rtrain
