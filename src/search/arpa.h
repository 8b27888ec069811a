#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/path.h"

namespace rtrain {

// A back-off n-gram model from an ARPA file, plain or gzipped. Scores are natural logarithms.
class ArpaModel {
 public:
  explicit ArpaModel(const Path& file);

  int64_t order() const { return std::ssize(levels_); }
  // Words are numbered from 0. <s>, </s> and <unk> are always among them.
  int64_t size() const { return std::ssize(levels_.front()); }
  std::optional<int32_t> find(const std::string& word) const;

  // The log-probability of every word after `history`, whose newest word is last.
  void score_all(std::span<const int32_t> history, std::span<float> scores) const;

 private:
  class Reader;

  struct Ngram {
    // The index, one level down, of the n-gram without its last word.
    int32_t context;
    int32_t word;
    float score;
    float back_off;
  };

  // Its index in the level of its length, or 0 for no words.
  std::optional<int32_t> find_ngram(std::span<const int32_t> words) const;

  std::unordered_map<std::string, int32_t> words_;
  // The 1-grams, the 2-grams ..., each sorted by context and word.
  std::vector<std::vector<Ngram>> levels_;
};

// The whole of `text` as a number, which may be infinite but not NaN.
std::optional<double> parse_score(std::string_view text);

}  // namespace rtrain
