#include "search/lexicon.h"

#include <algorithm>
#include <limits>

#include "base/notice.h"
#include "base/text.h"
#include "data/vocab/string_map.h"
#include "formats/text_file.h"
#include "search/scorer_set.h"

namespace rtrain {
namespace {

std::optional<double> read_finite(const Options& options, std::string_view key) {
  const std::optional<Setting> setting = options.find(key);
  return setting ? std::optional(read_weight(*setting)) : std::nullopt;
}

vocab::StringMap<int32_t> labels_by_name(const Vocabulary& vocabulary, int64_t classes) {
  vocab::StringMap<int32_t> labels;
  for (int32_t label = 0; label < std::min(vocabulary.size(), classes); ++label) {
    labels.emplace(vocabulary.label(label), label);
  }
  return labels;
}

}  // namespace

WordOptions::WordOptions(const Options& options, std::shared_ptr<const Vocabulary> labels, int64_t num_classes,
                         int32_t blank_label)
    : lm_file(options.maybe<Path>("lm")),
      lexicon_file(options.maybe<Path>("lexicon")),
      lm_weight(lm_file ? options.between("lm_weight", 0, 1e6, 1) : 0),
      word_score(read_finite(options, "word_score").value_or(0)),
      unknown_score(read_finite(options, "unknown_score")),
      separator(labels ? labels->word_separator() : std::nullopt),
      vocabulary(std::move(labels)),
      classes(num_classes),
      blank(blank_label),
      where(options.setting().where()) {
  if (!lm_file && !lexicon_file) {
    throw options.setting().error("needs `lm`, `lexicon` or both");
  }
  const Options boost = options.child_or_empty("boost");
  for (const std::string& word : boost.keys()) {
    if (split_words(word).size() != 1 || trim(word) != word) {
      throw boost.error(word, "only single words can be boosted; list each word of a name");
    }
    boosts.emplace(word, read_weight(boost.at(word)));
  }
  if (const auto name = options.maybe<std::string>("separator"); name && vocabulary) {
    const vocab::StringMap<int32_t> known = labels_by_name(*vocabulary, classes);
    if (!known.contains(*name)) {
      throw options.error("separator", "the model has no label '{}'", excerpt(*name));
    }
    separator = known.at(*name);
  }
}

class Lexicon::Builder {
 public:
  Builder(const WordOptions& options, Lexicon& lexicon) : options_(options), lexicon_(lexicon) {}

  void build() {
    if (options_.lexicon_file) {
      read_file(*options_.lexicon_file);
    } else {
      spell_words_of_model();
    }
    for (const auto& [text, boost] : options_.boosts) {
      if (!numbers_.contains(text) && !spell(text)) {
        throw InputError("{}: the model's labels cannot spell '{}', so it cannot be boosted; add it to a lexicon",
                         options_.where, excerpt(text));
      }
    }
    if (options_.unknown_score) {
      lexicon_.unknown_word_ = int32_t(lexicon_.words_.size());
      lexicon_.words_.push_back({"", unknown_in_model(), *options_.unknown_score});
    }
    lexicon_.largest_bonus_ = std::ranges::max(lexicon_.words_, {}, &Word::bonus).bonus;
    grow_tree();
    add_look_ahead();
  }

 private:
  struct Spelling {
    std::vector<int32_t> labels;
    int32_t word;

    bool operator==(const Spelling&) const = default;
    bool operator<(const Spelling& other) const { return std::tie(labels, word) < std::tie(other.labels, other.word); }
  };

  int32_t unknown_in_model() const {
    return lexicon_.lm_ && lexicon_.lm_->lists_unknown() ? *lexicon_.lm_->find("<unk>") : -1;
  }

  // Says whether any label is left without the separators at its ends.
  bool add(std::string_view text, std::vector<int32_t> labels) {
    const auto is_letter = [&](int32_t label) { return label != options_.separator; };
    labels.erase(std::find_if(labels.rbegin(), labels.rend(), is_letter).base(), labels.end());
    labels.erase(labels.begin(), std::ranges::find_if(labels, is_letter));
    if (labels.empty()) {
      return false;
    }
    if (options_.separator) {
      labels.push_back(*options_.separator);
    }
    const auto [entry, is_new] = numbers_.emplace(text, int32_t(lexicon_.words_.size()));
    if (is_new) {
      const auto boost = options_.boosts.find(text);
      const std::optional<int32_t> in_model = lexicon_.lm_ ? lexicon_.lm_->find(text) : std::nullopt;
      lexicon_.words_.push_back({std::string(text), in_model.value_or(unknown_in_model()),
                                 boost != options_.boosts.end() ? boost->second : 0});
    }
    spellings_.push_back({std::move(labels), entry->second});
    return true;
  }

  void read_file(const Path& file) {
    const vocab::StringMap<int32_t> known = labels_by_name(*options_.vocabulary, options_.classes);
    const LineFile lines(file);
    std::vector<std::string_view> fields;
    for (int64_t line = 0; line < lines.size(); ++line) {
      split_fields(lines[line], fields);
      std::vector<int32_t> labels;
      for (size_t i = 1; i < fields.size(); ++i) {
        const auto found = known.find(fields[i]);
        if (found == known.end() || found->second == options_.blank) {
          throw InputError("{}:{}: the word '{}' has the label '{}', which {}", file, line + 1, excerpt(fields[0]),
                           excerpt(fields[i]), found == known.end() ? "the model does not have" : "is the blank");
        }
        labels.push_back(found->second);
      }
      if (!fields.empty() && !add(fields[0], std::move(labels))) {
        throw InputError("{}:{}: the word '{}' has no labels; write them after it, with spaces between", file, line + 1,
                         excerpt(fields[0]));
      }
    }
    if (spellings_.empty()) {
      throw InputError("{}: the lexicon has no words", file);
    }
    warn_of_words_outside_model(file);
  }

  void warn_of_words_outside_model(const Path& file) const {
    const auto is_outside = [&](const Word& word) { return lexicon_.lm_ && !lexicon_.lm_->find(word.text); };
    const std::vector<Word>& words = lexicon_.words_;
    if (const int64_t count = std::ranges::count_if(words, is_outside); count == std::ssize(words)) {
      throw InputError("{}: {} has none of its words, such as '{}'; do they differ in case?", file, *options_.lm_file,
                       excerpt(words[0].text));
    } else if (count > 0) {
      warn_once("missing_ngrams", "{} lacks {} of the {} words of {}, such as '{}'; they score as {}",
                *options_.lm_file, count, words.size(), file, excerpt(std::ranges::find_if(words, is_outside)->text),
                unknown_in_model() >= 0 ? "<unk>" : "its rarest word");
    }
  }

  // Empty if the model cannot give these labels.
  std::vector<int32_t> labels_of(const std::string& text) const {
    const Vocabulary& vocabulary = *options_.vocabulary;
    try {
      const std::vector<int32_t> all = vocabulary.encode(text, nullptr);
      const std::span<const int32_t> own = vocabulary.without_affixes(all);
      const auto is_usable = [&](int32_t label) {
        return label != vocabulary.unknown_id() && label != options_.blank && label < options_.classes;
      };
      return std::ranges::all_of(own, is_usable) ? std::vector(own.begin(), own.end()) : std::vector<int32_t>();
    } catch (const InputError&) {
      return {};
    }
  }

  bool spell(const std::string& text) {
    const std::vector<int32_t> alone = labels_of(text);
    if (!add(text, alone)) {
      return false;
    }
    // Some vocabularies spell a word differently after a space.
    if (const std::vector<int32_t> twice = options_.separator ? alone : labels_of(text + " " + text);
        twice.size() > alone.size()) {
      add(text, {twice.begin() + std::ssize(alone), twice.end()});
    }
    return true;
  }

  void spell_words_of_model() {
    const ArpaModel& model = *lexicon_.lm_;
    std::vector<std::string> left_out;
    for (int32_t word = 0; word < model.size(); ++word) {
      const bool is_special = word == model.find("<s>") || word == model.find("</s>") || word == model.find("<unk>");
      if (!is_special && !spell(model.words()[word])) {
        left_out.push_back(model.words()[word]);
      }
    }
    const std::string example = left_out.empty() ? "" : fmt::format(", such as '{}'", excerpt(left_out[0]));
    if (spellings_.empty()) {
      throw InputError("{}: the model's labels spell none of its words{}; give {} a lexicon", *options_.lm_file,
                       example, options_.where);
    }
    if (!left_out.empty()) {
      warn_once("missing_ngrams", "{}: the model's labels cannot spell {} of its {} words{}; they are left out",
                *options_.lm_file, left_out.size(), left_out.size() + numbers_.size(), example);
    }
  }

  // Level by level, which puts the children of a node side by side.
  void grow_tree() {
    std::sort(spellings_.begin(), spellings_.end());
    spellings_.erase(std::unique(spellings_.begin(), spellings_.end()), spellings_.end());
    // For each node, the spellings that lead through it, and its depth.
    struct Range {
      size_t begin, end, depth;
    };
    std::vector<Range> ranges{{0, spellings_.size(), 0}, {0, 0, 0}};
    std::vector<Node>& nodes = lexicon_.nodes_;
    nodes.resize(ranges.size());
    for (size_t index = 0; index < nodes.size(); ++index) {
      auto [next, end, depth] = ranges[index];
      nodes[index].first_word = int32_t(lexicon_.node_words_.size());
      for (; next < end && spellings_[next].labels.size() == depth; ++next) {
        lexicon_.node_words_.push_back(spellings_[next].word);
      }
      nodes[index].end_word = int32_t(lexicon_.node_words_.size());
      nodes[index].first_child = int32_t(nodes.size());
      while (next < end) {
        const size_t begin = next;
        const int32_t label = spellings_[begin].labels[depth];
        for (; next < end && spellings_[next].labels[depth] == label; ++next) {
        }
        nodes.push_back({.label = label});
        ranges.push_back({begin, next, depth + 1});
      }
      nodes[index].end_child = int32_t(nodes.size());
    }
  }

  void add_look_ahead() {
    const std::vector<int32_t> no_history(lexicon_.first_state().size(), -1);
    const auto score_of = [&](int32_t word) {
      return float(options_.lm_weight * lexicon_.lm_score(no_history, word) + options_.word_score +
                   lexicon_.words_[word].bonus);
    };
    const float least =
        lexicon_.unknown_word_ ? score_of(*lexicon_.unknown_word_) : -std::numeric_limits<float>::infinity();
    for (auto index = int32_t(lexicon_.nodes_.size() - 1); index > kRoot; --index) {
      Node& node = lexicon_.nodes_[index];
      node.look_ahead = least;
      for (const int32_t word : lexicon_.words_at(index)) {
        node.look_ahead = std::max(node.look_ahead, score_of(word));
      }
      for (int32_t child = node.first_child; child < node.end_child; ++child) {
        node.look_ahead = std::max(node.look_ahead, lexicon_.nodes_[child].look_ahead);
      }
    }
  }

  const WordOptions& options_;
  Lexicon& lexicon_;
  vocab::StringMap<int32_t> numbers_;
  std::vector<Spelling> spellings_;
};

Lexicon::Lexicon(const WordOptions& options) {
  if (!options.vocabulary) {
    throw InputError("{}: a crash report does not hold the vocabulary that spells the words", options.where);
  }
  if (options.lm_file) {
    lm_.emplace(*options.lm_file);
    for (int32_t word = 0; word < lm_->size(); ++word) {
      if (word != lm_->find("<s>") && word != lm_->find("<unk>")) {
        rarest_score_ = std::min<double>(rarest_score_, lm_->levels()[0][word].score);
      }
    }
  }
  Builder(options, *this).build();
}

int32_t Lexicon::child(int32_t parent, int32_t label) const {
  const auto first = nodes_.begin() + nodes_[parent].first_child, last = nodes_.begin() + nodes_[parent].end_child;
  const auto found = std::ranges::lower_bound(first, last, label, {}, &Node::label);
  return found != last && found->label == label ? int32_t(found - nodes_.begin()) : kOutside;
}

std::span<const int32_t> Lexicon::words_at(int32_t index) const {
  return std::span(node_words_).subspan(nodes_[index].first_word, nodes_[index].end_word - nodes_[index].first_word);
}

std::vector<int32_t> Lexicon::first_state() const {
  std::vector<int32_t> state(lm_ ? lm_->order() - 1 : 0, -1);
  if (!state.empty()) {
    state[0] = *lm_->find("<s>");
  }
  return state;
}

double Lexicon::lm_score(std::span<const int32_t> state, int32_t word, std::span<int32_t> next) const {
  if (words_[word].lm_word >= 0) {
    return lm_->score(state, words_[word].lm_word, next);
  }
  std::ranges::fill(next, -1);
  return rarest_score_;
}

double Lexicon::end_score(std::span<const int32_t> state) const {
  return lm_ ? lm_->score(state, *lm_->find("</s>")) : 0;
}

}  // namespace rtrain
