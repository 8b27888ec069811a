#include "metrics/text_metrics.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/edit_distance.h"
#include "base/letters.h"
#include "base/text.h"
#include "config/registry.h"
#include "metrics/translation_metrics.h"

namespace rtrain {
namespace {

using Tokens = std::vector<std::string_view>;

// As in jiwer, a space or a run of white space parts words, but a lone tab or no-break space does not.
Tokens words_of(std::string_view text) {
  Tokens words;
  for (const std::string_view word : split_words(text)) {
    const std::string_view gap = words.empty() ? " " : std::string_view(words.back().end(), word.begin());
    if (gap != " " && count_code_points(gap) == 1) {
      words.back() = std::string_view(words.back().begin(), word.end());
    } else {
      words.push_back(word);
    }
  }
  return words;
}

Tokens characters_of(std::string_view text) { return split_code_points(trim(text)); }
Tokens whole_text(std::string_view text) { return {trim(text)}; }

// Edits over the reference's tokens. The counts are those two.
class ErrorRate final : public TextMetric {
 public:
  using Tokenizer = Tokens (*)(std::string_view);

  ErrorRate(Tokenizer tokenize, bool oracle) : tokenize_(tokenize), oracle_(oracle) {}

  Counts count(std::string_view hypothesis, std::string_view reference) const override {
    // A hypothesis of byte labels may end in the middle of a character.
    const std::string found = replace_invalid_utf8(hypothesis);
    const std::string wanted = replace_invalid_utf8(reference);
    const Tokens wanted_tokens = tokenize_(wanted);
    return {double(edit_distance(tokenize_(found), wanted_tokens)), double(wanted_tokens.size())};
  }

  double value(const Counts& total) const override { return total.at(0) / std::max(total.at(1), 1.0); }
  bool higher_is_better() const override { return false; }
  bool oracle() const override { return oracle_; }

 private:
  Tokenizer tokenize_;
  bool oracle_;
};

// Another metric, on simplified texts.
class LenientMetric final : public TextMetric {
 public:
  LenientMetric(std::unique_ptr<TextMetric> strict, bool ignores_case, bool ignores_punctuation)
      : strict_(std::move(strict)), ignores_case_(ignores_case), ignores_punctuation_(ignores_punctuation) {}

  Counts count(std::string_view hypothesis, std::string_view reference) const override {
    return strict_->count(simplified(hypothesis), simplified(reference));
  }
  double value(const Counts& total) const override { return strict_->value(total); }
  bool higher_is_better() const override { return strict_->higher_is_better(); }
  bool oracle() const override { return strict_->oracle(); }
  int64_t count_words(std::string_view reference) const override { return strict_->count_words(simplified(reference)); }

  std::string simplified(std::string_view written) const override {
    std::string text = replace_invalid_utf8(written);
    if (ignores_punctuation_) {
      // A dash between two spaces leaves both behind.
      text = fmt::to_string(fmt::join(split_words(without_punctuation(text)), " "));
    }
    return ignores_case_ ? to_lower_case(text) : text;
  }

 private:
  std::unique_ptr<TextMetric> strict_;
  bool ignores_case_;
  bool ignores_punctuation_;
};

MetricClass::Maker error_rate_over(ErrorRate::Tokenizer tokenize) {
  return [tokenize](const Options& options) {
    return std::make_unique<ErrorRate>(tokenize, options.get("oracle", false));
  };
}

}  // namespace

TextMetric::Counts TextMetric::count_list(const std::vector<std::string>& hypotheses,
                                          std::string_view reference) const {
  Counts best = count(hypotheses.at(0), reference);
  for (size_t i = 1; oracle() && i < hypotheses.size(); ++i) {
    Counts counts = count(hypotheses[i], reference);
    if (value(counts) < value(best)) {
      best = std::move(counts);
    }
  }
  return best;
}

std::string TextMetric::simplified(std::string_view written) const { return replace_invalid_utf8(written); }

int64_t TextMetric::count_words(std::string_view reference) const {
  return std::ssize(words_of(replace_invalid_utf8(reference)));
}

void MetricClass::add_builtin(Registry& registry) {
  registry.add<MetricClass>("wer", error_rate_over(words_of));
  registry.add<MetricClass>("cer", error_rate_over(characters_of));
  registry.add<MetricClass>("bleu", make_bleu);
  registry.add<MetricClass>("chrf", make_chrf);
  registry.add<MetricClass>("sequence_error", error_rate_over(whole_text));
}

std::unique_ptr<TextMetric> make_text_metric(const Options& options) {
  std::unique_ptr<TextMetric> metric = Registry::global().find<MetricClass>(options)(options);
  bool ignores_case = options.get("ignore_case", false);
  bool ignores_punctuation = options.get("ignore_punctuation", false);
  for (const std::string& step : options.strings("normalize")) {
    if (step != "lower" && step != "punctuation") {
      throw options.error("normalize", "takes lower and punctuation, not '{}'", excerpt(step));
    }
    (step == "lower" ? ignores_case : ignores_punctuation) = true;
  }
  if (ignores_case || ignores_punctuation) {
    return std::make_unique<LenientMetric>(std::move(metric), ignores_case, ignores_punctuation);
  }
  return metric;
}

std::vector<Metric> read_metrics(const Options& root) {
  const Options entries = root.child_or_empty("metrics");
  std::vector<Metric> metrics;
  for (const std::string& name : entries.keys()) {
    const Options options = entries.child(name);
    metrics.push_back({name, options.at("from"), options.at("target"), make_text_metric(options)});
  }
  return metrics;
}

}  // namespace rtrain
