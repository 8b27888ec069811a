#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "config/options.h"
#include "data/vocabulary.h"
#include "search/arpa.h"

namespace rtrain {

// The option `words` of a CTC search.
struct WordOptions {
  WordOptions(const Options& options, std::shared_ptr<const Vocabulary> labels, int64_t classes, int32_t blank);

  std::optional<Path> lm_file, lexicon_file;
  double lm_weight, word_score;
  std::optional<double> unknown_score;
  std::map<std::string, double, std::less<>> boosts;
  // The label between two words.
  std::optional<int32_t> separator;
  std::shared_ptr<const Vocabulary> vocabulary;
  int64_t classes;
  int32_t blank;
  std::string where;
};

// The words of a search, their language model, and the prefix tree of their spellings. With a separator, every spelling
// ends in it. Immutable, and safe across threads.
class Lexicon {
 public:
  struct Word {
    std::string text;
    // Its number in the language model; negative if it has none there and there is no <unk> either.
    int32_t lm_word;
    // Its boost, or the unknown_score.
    double bonus;
  };

  struct Node {
    // That of the arc into it.
    int32_t label = 0;
    // The children are adjacent, and sorted by label.
    int32_t first_child = 0, end_child = 0;
    int32_t first_word = 0, end_word = 0;
    // The most that a word from here on would add to a score, by its 1-gram.
    float look_ahead = 0;
  };

  static constexpr int32_t kRoot = 0;
  // The node of labels that start no word of the lexicon.
  static constexpr int32_t kOutside = 1;

  explicit Lexicon(const WordOptions& options);

  const Node& node(int32_t index) const { return nodes_[index]; }
  // kOutside if there is none.
  int32_t child(int32_t parent, int32_t label) const;
  // Those whose spelling ends at the node.
  std::span<const int32_t> words_at(int32_t index) const;
  const Word& word(int32_t index) const { return words_[index]; }
  // Stands for every word that is not in the lexicon. Only there with an unknown_score.
  std::optional<int32_t> unknown_word() const { return unknown_word_; }
  double largest_bonus() const { return largest_bonus_; }

  // The language model, whose states are as in ArpaModel::score. Without one, every score is 0.
  std::vector<int32_t> first_state() const;
  double lm_score(std::span<const int32_t> state, int32_t word, std::span<int32_t> next = {}) const;
  double end_score(std::span<const int32_t> state) const;

 private:
  class Builder;

  std::optional<ArpaModel> lm_;
  // What a word without a number there scores.
  double rarest_score_ = 0;
  std::vector<Word> words_;
  std::optional<int32_t> unknown_word_;
  double largest_bonus_ = 0;
  std::vector<Node> nodes_;
  std::vector<int32_t> node_words_;
};

}  // namespace rtrain
