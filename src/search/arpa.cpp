#include "search/arpa.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "base/text.h"
#include "formats/text_file.h"

namespace rtrain {
namespace {

// What ARPA files write for a probability of 0, to base 10.
constexpr double kLog10OfZero = -99;

// Splits only at spaces and tabs, since words may hold other white space.
void split_fields(std::string_view line, std::vector<std::string_view>& fields) {
  fields.clear();
  for (size_t start = 0; (start = line.find_first_not_of(" \t", start)) != std::string_view::npos;) {
    fields.push_back(line.substr(start, line.find_first_of(" \t", start) - start));
    start += fields.back().size();
  }
}

constexpr auto kKey = [](const auto& ngram) { return std::pair(ngram.context, ngram.word); };

}  // namespace

class ArpaModel::Reader {
 public:
  Reader(const Path& file, ArpaModel& model) : lines_(file), model_(model) {}

  void read() {
    // Toolkits put comments before the data.
    while (next_line() && !is("\\data\\")) {
    }
    if (fields_.empty()) {
      throw InputError("{}: there is no line '\\data\\', so this is not an ARPA file", lines_.path());
    }
    for (const double count : read_counts()) {
      read_level(count);
    }
    expect("\\end\\");
  }

 private:
  bool next_line() {
    fields_.clear();
    while (fields_.empty() && number_ < lines_.size()) {
      split_fields(lines_[number_++], fields_);
    }
    return !fields_.empty();
  }

  bool is(std::string_view text) const { return fields_.size() == 1 && fields_[0] == text; }

  template <typename... Args>
  InputError error(fmt::format_string<Args...> format, Args&&... args) const {
    return InputError("{}:{}: {}", lines_.path(), number_, fmt::format(format, std::forward<Args>(args)...));
  }

  InputError unexpected(std::string_view wanted) const {
    return error("expected {}, found {}", wanted,
                 fields_.empty() ? "the end of the file" : fmt::format("'{}'", excerpt(lines_[number_ - 1])));
  }

  void expect(std::string_view text) const {
    if (!is(text)) {
      throw unexpected(fmt::format("'{}'", text));
    }
  }

  std::vector<double> read_counts() {
    std::vector<double> counts;
    while ((next_line() && fields_[0] == "ngram") || counts.empty()) {
      std::string joined;
      for (const std::string_view field : fields_) {
        joined += field;
      }
      const std::string start = fmt::format("ngram{}=", counts.size() + 1);
      const auto count = joined.starts_with(start) ? parse_score(joined.substr(start.size())) : std::nullopt;
      if (!count) {
        throw unexpected(fmt::format("'ngram {}=COUNT'", counts.size() + 1));
      }
      counts.push_back(*count);
    }
    return counts;
  }

  void read_level(double announced) {
    const size_t order = model_.levels_.size() + 1;
    expect(fmt::format("\\{}-grams:", order));
    std::vector<Ngram> level;
    while (next_line() && !fields_[0].starts_with('\\')) {
      level.push_back(read_ngram(order));
    }
    if (double(level.size()) != announced) {
      throw error("the header announces {} {}-grams, but there are {}", announced, order, level.size());
    }
    if (order == 1) {
      add_special_words(level);
    }
    std::ranges::sort(level, {}, kKey);
    if (const auto twice = std::ranges::adjacent_find(level, {}, kKey); twice != level.end()) {
      throw error("the {}-grams that end here hold '{}' twice", order, text_of(*twice, order));
    }
    model_.levels_.push_back(std::move(level));
  }

  Ngram read_ngram(size_t order) {
    if (fields_.size() != order + 1 && fields_.size() != order + 2) {
      throw unexpected(fmt::format("a log-probability, {} word(s) and perhaps a back-off weight", order));
    }
    const float score = read_score(fields_[0]);
    if (score > 0) {
      throw error("{} is above 0, so it is no log-probability", fields_[0]);
    }
    const float back_off = fields_.size() > order + 1 ? read_score(fields_.back()) : 0;

    if (order == 1 && !model_.words_.emplace(fields_[1], model_.words_.size()).second) {
      throw error("the word '{}' is there twice", excerpt(fields_[1]));
    }
    words_.clear();
    for (const std::string_view text : std::span(fields_).subspan(1, order)) {
      const std::optional<int32_t> word = model_.find(std::string(text));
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
        model_.words_.emplace(word, *id);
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
      if (model_.words_.emplace(word, id).second) {
        level.push_back({0, id, float(kLog10OfZero * std::numbers::ln10), 0});
      }
    }
  }

  std::string text_of(const Ngram& ngram, size_t order) const {
    const auto word =
        std::ranges::find_if(model_.words_, [&](const auto& entry) { return entry.second == ngram.word; });
    return order == 1 ? word->first : text_of(model_.levels_[order - 2][ngram.context], order - 1) + " " + word->first;
  }

  LineFile lines_;
  ArpaModel& model_;
  // The number of the present line, from 1.
  int64_t number_ = 0;
  std::vector<std::string_view> fields_;
  std::vector<int32_t> words_;
};

ArpaModel::ArpaModel(const Path& file) { Reader(file, *this).read(); }

std::optional<int32_t> ArpaModel::find(const std::string& word) const {
  const auto found = words_.find(word);
  return found == words_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<int32_t> ArpaModel::find_ngram(std::span<const int32_t> words) const {
  int32_t index = words.empty() ? 0 : words[0];
  for (size_t i = 1; i < words.size(); ++i) {
    const std::vector<Ngram>& level = levels_[i];
    const std::pair key(index, words[i]);
    const auto found = std::ranges::lower_bound(level, key, {}, kKey);
    if (found == level.end() || kKey(*found) != key) {
      return std::nullopt;
    }
    index = int32_t(found - level.begin());
  }
  return index;
}

void ArpaModel::append_contexts(std::span<const int32_t> history, std::vector<kernels::NgramContext>& contexts) const {
  for (size_t length = 1; length < levels_.size(); ++length) {
    kernels::NgramContext& context = contexts.emplace_back();
    if (const auto index = length <= history.size() ? find_ngram(history.last(length)) : std::nullopt) {
      const auto successors = std::ranges::equal_range(levels_[length], *index, {}, &Ngram::context);
      context = {int32_t(successors.begin() - levels_[length].begin()), int32_t(successors.size()),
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
