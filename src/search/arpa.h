#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/path.h"
#include "kernels/ngram.h"

namespace rtrain {

// A back-off n-gram model from an ARPA file, plain or gzipped. Scores are natural logarithms.
class ArpaModel {
 public:
  using Ngram = kernels::Ngram;

  explicit ArpaModel(const Path& file);

  int64_t order() const { return std::ssize(levels_); }
  // Words are numbered from 0. <s>, </s> and <unk> are always among them.
  int64_t size() const { return std::ssize(levels_.front()); }
  std::optional<int32_t> find(const std::string& word) const;
  // Whether the file has <unk> in some spelling. If not, that word has the probability 10^-99.
  bool lists_unknown() const { return lists_unknown_; }

  // The 1-grams, the 2-grams ..., each sorted by context and word.
  const std::vector<std::vector<Ngram>>& levels() const { return levels_; }
  // Appends the order() - 1 contexts of `history`, whose newest word is last, as kernels::NgramScoresTask takes them.
  void append_contexts(std::span<const int32_t> history, std::vector<kernels::NgramContext>& contexts) const;

 private:
  class Reader;

  // Its index in the level of its length, or 0 for no words.
  std::optional<int32_t> find_ngram(std::span<const int32_t> words) const;

  std::unordered_map<std::string, int32_t> words_;
  bool lists_unknown_ = false;
  std::vector<std::vector<Ngram>> levels_;
};

// The whole of `text` as a number, which may be infinite but not NaN.
std::optional<double> parse_score(std::string_view text);

}  // namespace rtrain
