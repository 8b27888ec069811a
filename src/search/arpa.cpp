#include "search/arpa.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "formats/line_scanner.h"

namespace rtrain {
namespace {

// What ARPA files write for a probability of 0, to base 10.
constexpr double kLog10OfZero = -99;

constexpr auto kKey = [](const auto& ngram) { return std::pair(ngram.context, ngram.word); };

}  // namespace

class ArpaModel::Reader {
 public:
  Reader(Path file, ArpaModel& model) : file_(std::move(file)), model_(model) {}

  void read() {
    scan_lines(file_, [&](std::string_view line, int64_t /*offset*/) {
      ++number_;
      line_ = without_line_end(line);
      split_fields(line_, fields_);
      if (!fields_.empty()) {
        take_line();
      }
    });
    if (part_ == Part::comments) {
      throw InputError("{}: there is no line '\\data\\', so this is not an ARPA file", file_);
    }
    fields_.clear();
    take_line();
  }

 private:
  enum class Part { comments, counts, ngrams, rest };

  // At the end of the file it is called once more, without fields.
  void take_line() {
    const bool is_heading = fields_.empty() || fields_[0].starts_with('\\');
    if (part_ == Part::comments && is("\\data\\")) {
      part_ = Part::counts;
    } else if (part_ == Part::counts && (counts_.empty() || (!fields_.empty() && fields_[0] == "ngram"))) {
      read_count();
    } else if (part_ == Part::counts) {
      start_level();
    } else if (part_ == Part::ngrams && !is_heading) {
      level_.push_back(read_ngram(model_.levels_.size() + 1));
    } else if (part_ == Part::ngrams) {
      finish_level();
      start_level();
    }
  }

  bool is(std::string_view text) const { return fields_.size() == 1 && fields_[0] == text; }

  template <typename... Args>
  InputError error(fmt::format_string<Args...> format, Args&&... args) const {
    return InputError("{}:{}: {}", file_, number_, fmt::format(format, std::forward<Args>(args)...));
  }

  InputError unexpected(std::string_view wanted) const {
    return error("expected {}, found {}", wanted,
                 fields_.empty() ? "the end of the file" : fmt::format("'{}'", excerpt(line_)));
  }

  void expect(std::string_view text) const {
    if (!is(text)) {
      throw unexpected(fmt::format("'{}'", text));
    }
  }

  void read_count() {
    const std::string joined = fmt::to_string(fmt::join(fields_, ""));
    const std::string start = fmt::format("ngram{}=", counts_.size() + 1);
    const auto count = joined.starts_with(start) ? parse_score(joined.substr(start.size())) : std::nullopt;
    if (!count) {
      throw unexpected(fmt::format("'ngram {}=COUNT'", counts_.size() + 1));
    }
    if (*count > std::numeric_limits<int32_t>::max()) {
      throw error("that is more than the {} n-grams that one order may have", std::numeric_limits<int32_t>::max());
    }
    counts_.push_back(*count);
  }

  void start_level() {
    const size_t order = model_.levels_.size() + 1;
    part_ = order <= counts_.size() ? Part::ngrams : Part::rest;
    expect(part_ == Part::ngrams ? fmt::format("\\{}-grams:", order) : "\\end\\");
  }

  void finish_level() {
    const size_t order = model_.levels_.size() + 1;
    if (double(level_.size()) != counts_[order - 1]) {
      throw error("the header announces {} {}-grams, but there are {}", counts_[order - 1], order, level_.size());
    }
    if (order == 1) {
      add_special_words(level_);
    }
    std::ranges::sort(level_, {}, kKey);
    if (const auto twice = std::ranges::adjacent_find(level_, {}, kKey); twice != level_.end()) {
      throw error("the {}-grams that end here hold '{}' twice", order, text_of(*twice, order));
    }
    if (order > 1) {
      std::vector<int32_t>& firsts = model_.first_successors_.emplace_back(model_.levels_.back().size() + 1);
      for (const Ngram& ngram : level_) {
        ++firsts[ngram.context + 1];
      }
      std::partial_sum(firsts.begin(), firsts.end(), firsts.begin());
    }
    model_.levels_.push_back(std::exchange(level_, {}));
  }

  Ngram read_ngram(size_t order) {
    if (fields_.size() != order + 1 && fields_.size() != order + 2) {
      throw unexpected(fmt::format("a log-probability, {} word(s) and perhaps a back-off weight", order));
    }
    model_.words_.prefetch(std::span(fields_).subspan(1, order));
    const float score = read_score(fields_[0]);
    if (score > 0) {
      throw error("{} is above 0, so it is no log-probability", fields_[0]);
    }
    const float back_off = fields_.size() > order + 1 ? read_score(fields_.back()) : 0;

    if (order == 1 && !add_word(fields_[1])) {
      throw error("the word '{}' is there twice", excerpt(fields_[1]));
    }
    words_.clear();
    for (const std::string_view text : std::span(fields_).subspan(1, order)) {
      const std::optional<int32_t> word = model_.find(text);
      if (!word) {
        throw error("the word '{}' is not among the 1-grams", excerpt(text));
      }
      words_.push_back(*word);
    }
    const std::optional<int32_t> context = model_.find_ngram(std::span(words_).first(order - 1));
    if (!context) {
      throw error("the first {0} words are not among the {0}-grams", order - 1);
    }
    return {*context, words_.back(), score, back_off};
  }

  bool add_word(std::string_view word) {
    const bool is_new = model_.words_.add(word, int32_t(model_.texts_.size()));
    if (is_new) {
      model_.texts_.emplace_back(word);
    }
    return is_new;
  }

  float read_score(std::string_view text) const {
    const std::optional<double> score = parse_score(text);
    if (!score || *score > -kLog10OfZero) {
      throw error("expected a logarithm, found '{}'", excerpt(text));
    }
    return float(std::max(*score, kLog10OfZero) * std::numbers::ln10);
  }

  // Makes `word` a second name for the first of these spellings that the file has. Says whether the word is known now.
  bool find_spelling(const char* word, std::initializer_list<const char*> spellings) {
    for (const char* spelling : spellings) {
      if (const std::optional<int32_t> id = model_.find(spelling)) {
        model_.words_.add(word, *id);
      }
    }
    return model_.find(word).has_value();
  }

  void add_special_words(std::vector<Ngram>& level) {
    model_.lists_unknown_ = find_spelling("<unk>", {"<UNK>", "<Unk>", "[UNK]", "[unk]", "[UNKNOWN]", "!!UNK"});
    find_spelling("<s>", {"<S>", "!SENT_START"});
    if (!find_spelling("</s>", {"</S>", "!SENT_END"})) {
      throw error("the 1-grams that end here lack </s>, so no sequence could end");
    }
    for (const char* word : {"<s>", "<unk>"}) {
      const auto id = int32_t(level.size());
      if (add_word(word)) {
        level.push_back({0, id, float(kLog10OfZero * std::numbers::ln10), 0});
      }
    }
  }

  std::string text_of(const Ngram& ngram, size_t order) const {
    const std::string& word = model_.texts_[ngram.word];
    return order == 1 ? word : text_of(model_.levels_[order - 2][ngram.context], order - 1) + " " + word;
  }

  Path file_;
  ArpaModel& model_;
  Part part_ = Part::comments;
  std::vector<double> counts_;
  std::vector<Ngram> level_;
  std::string_view line_;
  // The number of the present line, from 1.
  int64_t number_ = 0;
  std::vector<std::string_view> fields_;
  std::vector<int32_t> words_;
};

ArpaModel::ArpaModel(const Path& file) { Reader(file, *this).read(); }

std::optional<int32_t> ArpaModel::find(std::string_view word) const { return words_.find(word); }

std::span<const ArpaModel::Ngram> ArpaModel::successors(size_t length, int32_t index) const {
  const std::vector<int32_t>& firsts = first_successors_[length - 1];
  return std::span(levels_[length]).subspan(firsts[index], firsts[index + 1] - firsts[index]);
}

int32_t ArpaModel::find_successor(size_t length, int32_t index, int32_t word) const {
  const std::span<const Ngram> all = successors(length, index);
  const auto found = std::ranges::lower_bound(all, word, {}, &Ngram::word);
  return found != all.end() && found->word == word ? int32_t(&*found - levels_[length].data()) : -1;
}

std::optional<int32_t> ArpaModel::find_ngram(std::span<const int32_t> words) const {
  int32_t index = words.empty() ? 0 : words[0];
  for (size_t length = 1; length < words.size() && index >= 0; ++length) {
    index = find_successor(length, index, words[length]);
  }
  return index >= 0 ? std::optional(index) : std::nullopt;
}

float ArpaModel::score(std::span<const int32_t> state, int32_t word, std::span<int32_t> next) const {
  float score = levels_[0][word].score;
  int32_t found = word;
  for (size_t length = 1; length < levels_.size(); ++length) {
    if (!next.empty()) {
      next[length - 1] = found;
    }
    const int32_t context = state[length - 1];
    found = context >= 0 ? find_successor(length, context, word) : -1;
    if (context >= 0) {
      score = found >= 0 ? levels_[length][found].score : score + levels_[length - 1][context].back_off;
    }
  }
  return score;
}

void ArpaModel::append_contexts(std::span<const int32_t> history, std::vector<kernels::NgramContext>& contexts) const {
  for (size_t length = 1; length < levels_.size(); ++length) {
    kernels::NgramContext& context = contexts.emplace_back();
    if (const auto index = length <= history.size() ? find_ngram(history.last(length)) : std::nullopt) {
      context = {first_successors_[length - 1][*index], int32_t(successors(length, *index).size()),
                 levels_[length - 1][*index].back_off};
    }
  }
}

std::optional<double> parse_score(std::string_view text) {
  double value = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool whole = failure == std::errc() && end == text.data() + text.size();
  return whole && !std::isnan(value) ? std::optional(value) : std::nullopt;
}

}  // namespace rtrain
