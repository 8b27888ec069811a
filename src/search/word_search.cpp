#include "search/word_search.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <set>
#include <unordered_map>

#include "base/text.h"

namespace rtrain {
namespace {

constexpr int32_t kNone = -1;

class WordSearch {
 public:
  WordSearch(const FrameScores& scores, const Lexicon& lexicon, const WordOptions& words, const FrameBeamOptions& beam)
      : scores_(scores), lexicon_(lexicon), words_(words), options_(beam), states_(lexicon.first_state()) {}

  NBestList search() {
    for (int64_t frame = 0; frame < scores_.frames(); ++frame) {
      // The last frame keeps all, since many are in the middle of a word and cannot end.
      step(scores_[frame], frame + 1 < scores_.frames());
    }
    return finished_list();
  }

 private:
  // A sequence of whole words.
  struct History {
    double lm = 0, words = 0, bonus = 0;
    // The weighted sum of these.
    double score = 0;
  };

  // Every label that has entered the beam points back to the one before it.
  struct Link {
    int32_t previous, label;
    // The one that it ends.
    int32_t word;
  };

  struct Entry {
    // Of its labels and words.
    uint64_t key = 0;
    // The log-probability of its alignments, by how they end, and in all.
    double in_blank = 0, in_label = kImpossible, total = 0;
    // Of its words, with the look-ahead of the unfinished one; and the whole score.
    double word_score = 0, score = 0;
    int32_t node = Lexicon::kRoot, history = 0, link = kNone, label = kNone;
    // Until it is sure to enter the beam, its last label and the word that this ends are not in `link` and `history`.
    bool is_new = false;
    int32_t new_word = kNone;
  };

  void step(std::span<const float> frame, bool prunes) {
    next_.clear();
    places_.assign(std::bit_ceil(4 * beam_.size()), kNone);
    least_ = kImpossible;
    double worst = -kImpossible;
    for (const Entry& entry : beam_) {
      place_of(entry.key) = int32_t(next_.size());
      Entry& same = next_.emplace_back(entry);
      same.in_blank = entry.total + frame[scores_.blank];
      same.in_label = entry.label != kNone ? entry.in_label + frame[entry.label] : kImpossible;
      const double at_least = options_.weight * std::max(same.in_blank, same.in_label) + same.word_score;
      worst = std::min(worst, at_least);
      least_ = std::max(least_, at_least - options_.threshold);
    }
    if (prunes && std::ssize(beam_) == options_.size) {
      least_ = std::max(least_, worst);
    }
    find_likely_labels(frame, scores_.blank, std::ranges::max(frame) - options_.threshold, scores_.classes, labels_);
    for (const Entry& entry : beam_) {
      // A language model can only take away.
      const double at_most =
          histories_[entry.history].score + std::max(words_.word_score + lexicon_.largest_bonus(), 0.0);
      for (const int32_t label : labels_) {
        if (options_.weight * (entry.total + frame[label]) + at_most < least_) {
          break;
        }
        // The last label can only start anew after a blank.
        extend(entry, label, (label == entry.label ? entry.in_blank : entry.total) + frame[label]);
      }
    }
    take_best(prunes ? options_.size : std::ssize(next_));
  }

  void extend(const Entry& entry, int32_t label, double reached) {
    if (reached == kImpossible) {
      return;
    }
    if (label == words_.separator && entry.node == Lexicon::kRoot) {
      offer(entry, label, reached, Lexicon::kRoot, kNone);
      return;
    }
    const int32_t node = lexicon_.child(entry.node, label);
    const bool allows_unknown = lexicon_.unknown_word().has_value();
    if (node == Lexicon::kOutside && !allows_unknown) {
      return;
    }
    // Without a separator, only the labels themselves can tell where an unknown word begins and ends.
    if (allows_unknown && !words_.separator && entry.label != kNone &&
        (entry.node == Lexicon::kRoot ? !starts_word(entry.label, label)
                                      : node == Lexicon::kOutside && starts_word(entry.label, label))) {
      return;
    }
    if (!words_.separator || label == words_.separator) {
      for_words_at(node, [&](int32_t word) { offer(entry, label, reached, Lexicon::kRoot, word); });
    }
    const bool has_children = lexicon_.node(node).first_child < lexicon_.node(node).end_child;
    if (has_children || (allows_unknown && label != words_.separator)) {
      offer(entry, label, reached, node, kNone);
    }
  }

  template <typename Use>
  void for_words_at(int32_t node, const Use& use) const {
    std::ranges::for_each(lexicon_.words_at(node), use);
    if (lexicon_.words_at(node).empty() && lexicon_.unknown_word()) {
      use(*lexicon_.unknown_word());
    }
  }

  void offer(const Entry& parent, int32_t label, double reached, int32_t node, int32_t word) {
    const uint64_t key = key_with(key_with(parent.key, label), word);
    if (const int32_t place = place_of(key); place != kNone) {
      next_[place].in_label = log_add(next_[place].in_label, reached);
      return;
    }
    const double word_score = word != kNone ? history_with(parent.history, word, {}).score
                                            : histories_[parent.history].score + lexicon_.node(node).look_ahead;
    if (const double score = options_.weight * reached + word_score; score >= least_) {
      least_ = std::max(least_, score - options_.threshold);
      next_.push_back({key, kImpossible, reached, reached, word_score, score, node, parent.history, parent.link, label,
                       true, word});
    }
  }

  void take_best(int64_t count) {
    for (Entry& entry : std::span(next_).first(beam_.size())) {
      entry.total = log_add(entry.in_blank, entry.in_label);
      entry.score = options_.weight * entry.total + entry.word_score;
    }
    const double least = std::ranges::max(next_, {}, &Entry::score).score - options_.threshold;
    order_.clear();
    for (int32_t i = 0; i < std::ssize(next_); ++i) {
      if (next_[i].score >= least && (next_[i].total > kImpossible || least == kImpossible)) {
        order_.emplace_back(-next_[i].score, i);
      }
    }
    const auto kept = order_.begin() + std::min(count, std::ssize(order_));
    std::nth_element(order_.begin(), kept, order_.end());
    std::sort(order_.begin(), kept);
    beam_.clear();
    for (const auto& [cost, index] : std::span(order_.begin(), kept)) {
      Entry& entry = beam_.emplace_back(next_[index]);
      if (std::exchange(entry.is_new, false)) {
        links_.push_back({entry.link, entry.label, entry.new_word});
        entry.link = int32_t(links_.size() - 1);
        entry.history = entry.new_word != kNone ? add_history(entry.history, entry.new_word) : entry.history;
      }
    }
  }

  // Where `next_` has the entry of the beam with this key.
  int32_t& place_of(uint64_t key) {
    size_t slot = key >> 32 & (places_.size() - 1);
    while (places_[slot] != kNone && next_[places_[slot]].key != key) {
      slot = (slot + 1) & (places_.size() - 1);
    }
    return places_[slot];
  }

  std::span<int32_t> state_of(int32_t history) {
    return std::span(states_).subspan(history * state_size_, state_size_);
  }

  History history_with(int32_t before, int32_t word, std::span<int32_t> next_state) {
    const History& old = histories_[before];
    const double lm = lexicon_.lm_score(state_of(before), word, next_state);
    const double bonus = lexicon_.word(word).bonus;
    return {old.lm + lm, old.words + 1, old.bonus + bonus,
            old.score + words_.lm_weight * lm + words_.word_score + bonus};
  }

  int32_t add_history(int32_t before, int32_t word) {
    const auto index = int32_t(histories_.size());
    states_.resize(states_.size() + state_size_);
    histories_.push_back(history_with(before, word, state_of(index)));
    return index;
  }

  bool starts_word(int32_t previous, int32_t label) {
    const auto [entry, is_new] = starts_word_.try_emplace(previous * scores_.classes + label);
    if (is_new) {
      // A label that is only a space shows as such with the label before it once more.
      const auto count = [&](const std::vector<int32_t>& labels) {
        return split_words(replace_invalid_utf8(words_.vocabulary->decode(labels))).size();
      };
      entry->second = count({label}) == 0 ? count({previous, label, previous}) > 1 : count({previous, label}) > 1;
    }
    return entry->second;
  }

  NBestList finished_list() {
    NBestList all;
    for (const Entry& entry : beam_) {
      if (entry.node == Lexicon::kRoot) {
        all.push_back(finished(entry.link, entry.history, kNone, entry.total));
      } else if (words_.separator) {
        for_words_at(lexicon_.child(entry.node, *words_.separator), [&](int32_t word) {
          all.push_back(finished(entry.link, add_history(entry.history, word), word, entry.total));
        });
      }
    }
    if (all.empty()) {
      all.push_back(without_unfinished_word(beam_.front()));
    }
    sort_by_score(all);
    std::set<std::string> texts;
    std::erase_if(all, [&](const Hypothesis& hypothesis) { return !texts.insert(text_of(hypothesis.words)).second; });
    all.resize(std::min(options_.size, std::ssize(all)));
    return all;
  }

  Hypothesis without_unfinished_word(const Entry& entry) {
    int32_t link = entry.link;
    for (; link != kNone && links_[link].word == kNone; link = links_[link].previous) {
    }
    return finished(link, entry.history, kNone, ctc_log_probability(scores_, finished(link, 0, kNone, 0).labels));
  }

  // `last_word` is one that ends with the frames, and is in the history.
  Hypothesis finished(int32_t last_link, int32_t history, int32_t last_word, double ctc) {
    std::vector<Link> path;
    for (int32_t link = last_link; link != kNone; link = links_[link].previous) {
      path.push_back(links_[link]);
    }
    if (last_word != kNone) {
      path.front().word = last_word;
    }
    const History& own = histories_[history];
    const double end = lexicon_.end_score(state_of(history));
    Hypothesis result{
        options_.weight * ctc + own.score + words_.lm_weight * end, {}, {ctc, own.lm + end, own.words, own.bonus}};
    result.parts.resize(1 + word_score_parts(words_).size());
    for (auto link = path.rbegin(); link != path.rend(); ++link) {
      result.labels.push_back(link->label);
      if (link->word != kNone) {
        const auto labels = std::span(result.labels).subspan(result.words.empty() ? 0 : result.words.back().end);
        result.words.push_back({text_of_word(link->word, labels), std::ssize(result.labels)});
      }
    }
    return result;
  }

  std::string text_of_word(int32_t word, std::span<const int32_t> labels) const {
    if (word != lexicon_.unknown_word()) {
      return lexicon_.word(word).text;
    }
    std::vector<int32_t> letters(labels.begin(), labels.end());
    std::erase(letters, words_.separator);
    const std::string spelt = replace_invalid_utf8(words_.vocabulary->decode(letters));
    const std::string text = fmt::to_string(fmt::join(split_words(spelt), ""));
    return text.empty() ? "<unk>" : text;
  }

  const FrameScores& scores_;
  const Lexicon& lexicon_;
  const WordOptions& words_;
  const FrameBeamOptions& options_;

  // The language model's state after each history.
  std::vector<int32_t> states_;
  size_t state_size_ = states_.size();
  std::vector<History> histories_ = std::vector<History>(1);
  std::vector<Link> links_;
  // Best first.
  std::vector<Entry> beam_ = std::vector<Entry>(1);
  std::unordered_map<int64_t, bool> starts_word_;

  // The working memory of a step. `next_` starts with the entries of the beam, and no lower score than `least_` can
  // enter the next one.
  std::vector<Entry> next_;
  std::vector<int32_t> places_, labels_;
  std::vector<std::pair<double, int32_t>> order_;
  double least_ = kImpossible;
};

}  // namespace

std::vector<std::string> word_score_parts(const WordOptions& words) {
  std::vector<std::string> parts{"lm", "words"};
  if (words.unknown_score || !words.boosts.empty()) {
    parts.emplace_back("bonus");
  }
  return parts;
}

NBestList word_search(const FrameScores& scores, const Lexicon& lexicon, const WordOptions& words,
                      const FrameBeamOptions& beam) {
  return WordSearch(scores, lexicon, words, beam).search();
}

}  // namespace rtrain
