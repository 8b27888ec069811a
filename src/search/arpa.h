#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/path.h"
#include "kernels/ngram.h"
#include "search/word_numbers.h"

namespace rtrain {

// A back-off n-gram model from an ARPA file, plain or gzipped. Scores are natural logarithms.
class ArpaModel {
 public:
  using Ngram = kernels::Ngram;

  explicit ArpaModel(const Path& file);

  int64_t order() const { return std::ssize(levels_); }
  // Words are numbered from 0. <s>, </s> and <unk> are always among them.
  int64_t size() const { return std::ssize(levels_.front()); }
  std::optional<int32_t> find(std::string_view word) const;
  // By their numbers.
  const std::vector<std::string>& words() const { return texts_; }
  // Whether the file has <unk> in some spelling. If not, that word has the probability 10^-99.
  bool lists_unknown() const { return lists_unknown_; }

  // The 1-grams, the 2-grams ..., each sorted by context and word.
  const std::vector<std::vector<Ngram>>& levels() const { return levels_; }
  // Appends the order() - 1 contexts of `history`, whose newest word is last, as kernels::NgramScoresTask takes them.
  void append_contexts(std::span<const int32_t> history, std::vector<kernels::NgramContext>& contexts) const;

  // A *state* is what the model knows of a history: order() - 1 numbers, all -1 for no history. This gives the score of
  // `word` after a state, and writes the state that follows unless `next` is empty.
  float score(std::span<const int32_t> state, int32_t word, std::span<int32_t> next = {}) const;

 private:
  class Reader;

  // Its index in the level of its length, or 0 for no words.
  std::optional<int32_t> find_ngram(std::span<const int32_t> words) const;

  // The n-grams one level up that go on from an n-gram of `length` words.
  std::span<const Ngram> successors(size_t length, int32_t index) const;
  // The index of that which ends in `word`, or -1.
  int32_t find_successor(size_t length, int32_t index, int32_t word) const;

  WordNumbers words_;
  std::vector<std::string> texts_;
  bool lists_unknown_ = false;
  std::vector<std::vector<Ngram>> levels_;
  // For each level but the last: where the successors of each n-gram start, and one more entry for the end.
  std::vector<std::vector<int32_t>> first_successors_;
};

// The whole of `text` as a number, which may be infinite but not NaN.
std::optional<double> parse_score(std::string_view text);

}  // namespace rtrain
