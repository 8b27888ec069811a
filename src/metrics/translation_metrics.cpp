#include "metrics/translation_metrics.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/text.h"

namespace rtrain {
namespace {

using Tokens = std::vector<std::string_view>;

double count_ngrams(const Tokens& tokens, int length) {
  return double(std::max<int64_t>(std::ssize(tokens) - length + 1, 0));
}

double count_shared_ngrams(const Tokens& found, const Tokens& wanted, int length) {
  std::map<Tokens, int> available;
  for (int64_t start = 0; start + length <= std::ssize(wanted); ++start) {
    ++available[Tokens(wanted.begin() + start, wanted.begin() + start + length)];
  }
  double shared = 0;
  for (int64_t start = 0; start + length <= std::ssize(found); ++start) {
    shared += available[Tokens(found.begin() + start, found.begin() + start + length)]-- > 0 ? 1 : 0;
  }
  return shared;
}

std::string with_each_replaced(std::string_view text, std::string_view old, std::string_view fresh) {
  std::string result;
  for (size_t found = 0; (found = text.find(old)) != std::string_view::npos; text.remove_prefix(found + old.size())) {
    result.append(text.substr(0, found)).append(fresh);
  }
  return result.append(text);
}

// Puts spaces around the first or the second of each two bytes that `matches` takes, going from left to right.
template <typename Matches>
std::string with_pairs_split(std::string_view text, bool around_first, const Matches& matches) {
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    if (i + 1 < text.size() && matches(text[i], text[i + 1])) {
      result +=
          around_first ? std::string{' ', text[i], ' ', text[i + 1]} : std::string{text[i], ' ', text[i + 1], ' '};
      ++i;
    } else {
      result += text[i];
    }
  }
  return result;
}

// WMT's tokenization: ASCII punctuation stands apart, except for apostrophes, hyphens and what is within a number.
std::string tokenized_as_13a(std::string text) {
  for (const auto& [old, fresh] :
       {std::pair("<skipped>", ""), {"-\n", ""}, {"&quot;", "\""}, {"&amp;", "&"}, {"&lt;", "<"}, {"&gt;", ">"}}) {
    text = with_each_replaced(text, old, fresh);
  }
  std::string spaced = " ";
  for (const char c : text) {
    const bool stands_apart = std::string_view("!\"#$%&()*+/:;<=>?@[\\]^_`{|}~").find(c) != std::string_view::npos;
    spaced += stands_apart ? std::string{' ', c, ' '} : std::string{c};
  }
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  const auto is_stop = [](char c) { return c == '.' || c == ','; };
  spaced = with_pairs_split(spaced + " ", false, [&](char a, char b) { return !is_digit(a) && is_stop(b); });
  spaced = with_pairs_split(spaced, true, [&](char a, char b) { return is_stop(a) && !is_digit(b); });
  return with_pairs_split(spaced, false, [&](char a, char b) { return is_digit(a) && b == '-'; });
}

// Corpus BLEU (Papineni et al., 2002). The counts are the matching n-grams of each order, the hypotheses' n-grams of
// each order, and the references' length.
class Bleu final : public TextMetric {
 public:
  explicit Bleu(bool splits_punctuation) : splits_punctuation_(splits_punctuation) {}

  Counts count(std::string_view hypothesis, std::string_view reference) const override {
    const std::string found_text = tokenized(hypothesis);
    const std::string wanted_text = tokenized(reference);
    const Tokens found = split_words(found_text);
    const Tokens wanted = split_words(wanted_text);

    Counts counts(2 * kOrders + 1);
    for (int order = 0; order < kOrders; ++order) {
      counts[order] = count_shared_ngrams(found, wanted, order + 1);
      counts[kOrders + order] = count_ngrams(found, order + 1);
    }
    counts.back() = double(wanted.size());
    return counts;
  }

  double value(const Counts& total) const override {
    if (total.at(0) == 0 || total.at(2 * kOrders - 1) == 0) {
      return 0;
    }
    double log_precision = 0;
    // The orders without a match count as 1/2, 1/4 ... of one, which is sacreBLEU's default smoothing.
    double stand_in = 1;
    for (int order = 0; order < kOrders; ++order) {
      const double matches = total[order] > 0 ? total[order] : (stand_in /= 2);
      log_precision += std::log(matches / total[kOrders + order]) / kOrders;
    }
    const double log_brevity = std::min(0.0, 1 - total.back() / total[kOrders]);
    return 100 * std::exp(log_precision + log_brevity);
  }

  bool higher_is_better() const override { return true; }

 private:
  static constexpr int kOrders = 4;

  std::string tokenized(std::string_view text) const {
    return splits_punctuation_ ? tokenized_as_13a(replace_invalid_utf8(text)) : replace_invalid_utf8(text);
  }

  bool splits_punctuation_;
};

// The F-score of character n-grams (Popovic, 2015). For each order, the counts are the matching n-grams, those of the
// hypotheses, and those of the references.
class Chrf final : public TextMetric {
 public:
  Counts count(std::string_view hypothesis, std::string_view reference) const override {
    const std::string found_text = without_spaces(hypothesis), wanted_text = without_spaces(reference);
    const Tokens found = split_code_points(found_text), wanted = split_code_points(wanted_text);
    Counts counts;
    for (int length = 1; length <= kOrders; ++length) {
      const double in_reference = count_ngrams(wanted, length);
      counts.insert(counts.end(), {count_shared_ngrams(found, wanted, length),
                                   in_reference > 0 ? count_ngrams(found, length) : 0, in_reference});
    }
    return counts;
  }

  double value(const Counts& total) const override {
    double precision = 0, recall = 0, orders = 0;
    for (size_t i = 0; i < total.size(); i += 3) {
      if (total[i + 1] > 0 && total[i + 2] > 0) {
        precision += total[i] / total[i + 1];
        recall += total[i] / total[i + 2];
        ++orders;
      }
    }
    constexpr double kBetaSquared = 4;
    return recall == 0 ? 0
                       : 100 * (1 + kBetaSquared) * precision * recall / (kBetaSquared * precision + recall) / orders;
  }

  bool higher_is_better() const override { return true; }

 private:
  static constexpr int kOrders = 6;

  static std::string without_spaces(std::string_view written) {
    const std::string text = replace_invalid_utf8(written);
    return fmt::to_string(fmt::join(split_words(text), ""));
  }
};

void refuse_oracle(const Options& options, std::string_view name) {
  if (options.get("oracle", false)) {
    throw options.error("oracle", "{} is no sum over sequences, so it has no oracle; use wer, cer or sequence_error",
                        name);
  }
}

}  // namespace

std::unique_ptr<TextMetric> make_bleu(const Options& options) {
  refuse_oracle(options, "BLEU");
  return std::make_unique<Bleu>(options.choice("tokenize", {"none", "13a"}, "none") == "13a");
}

std::unique_ptr<TextMetric> make_chrf(const Options& options) {
  refuse_oracle(options, "chrF");
  return std::make_unique<Chrf>();
}

}  // namespace rtrain
