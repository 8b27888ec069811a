#include <algorithm>
#include <map>

#include "data/vocab/tokenizer/stages.h"
#include "data/vocab/tokenizer/unicode.h"

namespace rtrain::tokenizer {
namespace {

// What becomes of the delimiters.
enum class Delimiters { removed, isolated, merged_with_previous, merged_with_next, contiguous };

Delimiters read_behavior(const Part& part) {
  static const std::map<std::string, Delimiters> by_name = {{"Removed", Delimiters::removed},
                                                            {"Isolated", Delimiters::isolated},
                                                            {"MergedWithPrevious", Delimiters::merged_with_previous},
                                                            {"MergedWithNext", Delimiters::merged_with_next},
                                                            {"Contiguous", Delimiters::contiguous}};
  const auto found = by_name.find(part.text("Isolated"));
  return found != by_name.end() ? found->second : throw part.unsupported();
}

bool joins_previous(Delimiters behavior, bool previous_is_delimiter, bool is_delimiter) {
  switch (behavior) {
    case Delimiters::merged_with_previous:
      return is_delimiter && !previous_is_delimiter;
    case Delimiters::merged_with_next:
      return previous_is_delimiter && !is_delimiter;
    case Delimiters::contiguous:
      return previous_is_delimiter == is_delimiter;
    default:
      return false;
  }
}

// The delimiters are the pattern's matches, or with `inverted` what lies between them.
PreTokenizer splitting(Pattern pattern, Delimiters behavior, bool inverted = false) {
  return [pattern = std::move(pattern), behavior, inverted](const Word& whole, std::vector<Word>& words) {
    const std::string_view text = whole.text;
    const size_t first_word = words.size();
    bool previous_is_delimiter = false;
    const auto add = [&](std::string_view stretch, bool is_delimiter) {
      if (words.size() > first_word && joins_previous(behavior, previous_is_delimiter, is_delimiter)) {
        words.back().text += stretch;
      } else if (!is_delimiter || behavior != Delimiters::removed) {
        words.push_back({std::string(stretch), whole.starts_the_text && stretch.data() == text.data()});
      }
      previous_is_delimiter = is_delimiter;
    };
    size_t done = 0;
    for (const std::string_view match : pattern.matches(text)) {
      const size_t start = match.data() - text.data();
      if (start != done) {
        add(text.substr(done, start - done), inverted);
      }
      add(match, !inverted);
      done = start + match.size();
    }
    if (done != text.size()) {
      add(text.substr(done), inverted);
    }
    words.erase(std::remove_if(words.begin() + std::ptrdiff_t(first_word), words.end(),
                               [](const Word& word) { return word.text.empty(); }),
                words.end());
  };
}

PreTokenizer in_turn(std::vector<PreTokenizer> steps) {
  return [steps = std::move(steps)](const Word& text, std::vector<Word>& words) {
    std::vector<Word> coarse = {text};
    for (const PreTokenizer& step : steps) {
      std::vector<Word> fine;
      for (const Word& word : coarse) {
        step(word, fine);
      }
      coarse = std::move(fine);
    }
    words.insert(words.end(), std::make_move_iterator(coarse.begin()), std::make_move_iterator(coarse.end()));
  };
}

PreTokenizer rewriting(std::function<std::string(const Word&)> rewrite) {
  return [rewrite = std::move(rewrite)](const Word& word, std::vector<Word>& words) {
    words.push_back({rewrite(word), word.starts_the_text});
  };
}

PreTokenizer byte_level_words(const Part& part) {
  std::vector<PreTokenizer> steps;
  if (part["add_prefix_space"].flag(true)) {
    steps.push_back(
        rewriting([](const Word& word) { return word.text.starts_with(' ') ? word.text : ' ' + word.text; }));
  }
  if (part["use_regex"].flag(true)) {
    // GPT-2's words, which the file does not spell out.
    steps.push_back(
        splitting(Pattern::regex(R"('(?:[stmd]|re|ve|ll)| ?(?:\p{L}+|\p{N}+|[^\s\p{L}\p{N}]+)|\s+(?!\S)|\s+)"),
                  Delimiters::isolated));
  }
  steps.push_back(rewriting([](const Word& word) { return spell_bytes(word.text); }));
  return in_turn(std::move(steps));
}

PreTokenizer marked_words(const Part& part) {
  const SpaceMark space(part);
  const PreTokenizer marking = rewriting([space, blank = Pattern::literal(" ")](const Word& word) {
    const std::string text = blank.replace(word.text, space.mark);
    const bool prepends = space.prepend == SpaceMark::Prepend::always ||
                          (space.prepend == SpaceMark::Prepend::first && word.starts_the_text);
    return prepends && !text.starts_with(space.mark) ? space.mark + text : text;
  });
  return part["split"].flag(true)
             ? in_turn({marking, splitting(Pattern::literal(space.mark), Delimiters::merged_with_next)})
             : marking;
}

SpaceMark::Prepend read_prepend(const Part& part) {
  const std::string scheme = part["prepend_scheme"].text(part["add_prefix_space"].flag(true) ? "always" : "never");
  if (scheme == "always") {
    return SpaceMark::Prepend::always;
  }
  if (scheme == "first") {
    return SpaceMark::Prepend::first;
  }
  return scheme == "never" ? SpaceMark::Prepend::never : throw part["prepend_scheme"].unsupported();
}

}  // namespace

SpaceMark::SpaceMark(const Part& part) : mark(part["replacement"].text()), prepend(read_prepend(part)) {}

PreTokenizer make_pre_tokenizer(const Part& part) {
  constexpr std::string_view kPunctuation = R"([\p{P}$+<=>^`|~])";
  if (!part) {
    return in_turn({});
  }
  const std::string type = part["type"].text();
  if (type == "Sequence") {
    std::vector<PreTokenizer> steps;
    for (const Part& step : part["pretokenizers"].items()) {
      steps.push_back(make_pre_tokenizer(step));
    }
    return in_turn(std::move(steps));
  }
  if (type == "ByteLevel") {
    return byte_level_words(part);
  }
  if (type == "Metaspace") {
    return marked_words(part);
  }
  if (type == "Split") {
    return splitting(part["pattern"].pattern(), read_behavior(part["behavior"]), part["invert"].flag(false));
  }
  if (type == "Digits") {
    return splitting(Pattern::regex(R"(\p{N})"),
                     part["individual_digits"].flag(false) ? Delimiters::isolated : Delimiters::contiguous);
  }
  if (type == "Punctuation") {
    return splitting(Pattern::regex(kPunctuation), read_behavior(part["behavior"]));
  }
  if (type == "WhitespaceSplit") {
    return splitting(Pattern::regex(R"(\s)"), Delimiters::removed);
  }
  if (type == "Whitespace") {
    return splitting(Pattern::regex(fmt::format(R"([{0}]+|[^{0}\s]+)", kWordCharacters)), Delimiters::removed, true);
  }
  if (type == "BertPreTokenizer") {
    return in_turn({splitting(Pattern::regex(R"(\s)"), Delimiters::removed),
                    splitting(Pattern::regex(kPunctuation), Delimiters::isolated)});
  }
  if (type == "CharDelimiterSplit") {
    return splitting(Pattern::literal(part["delimiter"].text()), Delimiters::removed);
  }
  throw part["type"].unsupported();
}

}  // namespace rtrain::tokenizer
