#include "inference/texts.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/notice.h"
#include "base/text.h"

namespace rtrain {
namespace {

// Stands for a word that is lost, so that no hypothesis matches it.
constexpr std::string_view kLostWord = "\u25a1";

bool holds_unknown(std::span<const int32_t> labels, const Vocabulary& vocabulary) {
  return vocabulary.unknown_id() && std::ranges::count(labels, *vocabulary.unknown_id()) > 0;
}

// A mark of one character may stand inside a word; a longer one counts only as a word of its own.
std::string with_marks_replaced(std::string_view text, std::string_view mark) {
  std::string result;
  auto copied = text.begin();
  for (const std::string_view token : count_code_points(mark) == 1 ? split_code_points(text) : split_words(text)) {
    if (token == mark) {
      result.append(copied, token.begin()).append(kLostWord);
      copied = token.end();
    }
  }
  return result.append(copied, text.end());
}

}  // namespace

HypothesisTexts::HypothesisTexts(const Spec::Search& search, const Schema& schema)
    : vocabulary_(schema.at(search.vocab_of).vocab), has_words_(search.has_words) {
  if (schema.contains(search.reorders)) {
    list_key_ = search.reorders;
    list_vocabulary_ = schema.at(list_key_).vocab;
  }
}

std::vector<std::string> HypothesisTexts::of(std::span<const Hypothesis> hypotheses, const BatchResults& done,
                                             int64_t sequence) const {
  std::vector<std::string> texts, written;
  for (const Hypothesis& hypothesis : hypotheses) {
    if (has_words_) {
      texts.push_back(text_of(hypothesis.words));
      continue;
    }
    const bool lost_words = list_vocabulary_ && holds_unknown(hypothesis.labels, *list_vocabulary_);
    if (lost_words && written.empty()) {
      written = done.corpus.written_texts(done.batch.corpus_indices[sequence], list_key_);
    }
    // A node between the list and the search may have changed the labels.
    const bool is_as_written = lost_words && hypothesis.index < std::ssize(written) &&
                               list_vocabulary_->encode(written[hypothesis.index], nullptr) == hypothesis.labels;
    texts.push_back(is_as_written ? written[hypothesis.index] : vocabulary_->text_of(hypothesis.labels));
  }
  return texts;
}

ReferenceTexts::ReferenceTexts(const Setting& target, const Experiment& experiment, const Schema& schema,
                               std::string dataset)
    : key_(target.as<std::string>()), where_(target.where()), dataset_(std::move(dataset)) {
  if (!schema.contains(key_)) {
    throw target.error("{} has no data key '{}'", dataset_, key_);
  }
  vocabulary_ = schema.at(key_).vocab ? schema.at(key_).vocab : experiment.schema().at(key_).vocab;
  if (!vocabulary_ && schema.at(key_).dtype != DType::string) {
    throw target.error("'{}' has neither text nor a vocabulary in {}", key_, dataset_);
  }
}

std::string ReferenceTexts::of(const BatchResults& done, int64_t sequence) const {
  const std::vector<std::string> written = done.corpus.written_texts(done.batch.corpus_indices[sequence], key_);
  if (!written.empty()) {
    return fmt::to_string(fmt::join(written, " "));
  }
  const Column& column = done.batch.columns.at(key_);
  const int64_t start = std::accumulate(column.lengths.begin(), column.lengths.begin() + sequence, int64_t{0});
  const Array values = column.values.slice(start, start + column.lengths[sequence]);
  if (values.dtype() == DType::string) {
    return fmt::to_string(fmt::join(values.values<std::string>(), " "));
  }
  const Array labels = values.cast(DType::int32);
  for (const int32_t label : labels.values<int32_t>()) {
    if (label < 0 || label >= vocabulary_->size()) {
      throw InputError("invalid label {} in '{}' of sequence '{}'; labels run from 0 to {}", label, key_,
                       excerpt(done.batch.tags[sequence], 200), vocabulary_->size() - 1);
    }
  }
  return decode(labels.values<int32_t>());
}

std::string ReferenceTexts::decode(std::span<const int32_t> labels) const {
  std::string text = replace_invalid_utf8(vocabulary_->text_of(labels));
  if (!holds_unknown(labels, *vocabulary_)) {
    return text;
  }
  warn_once("unknown_references",
            "{}: {} has only the ids of these references, and some are the unknown label; each counts as an error",
            where_, dataset_);
  const std::string mark = vocabulary_->decode(std::vector{*vocabulary_->unknown_id()});
  return with_marks_replaced(text, trim(mark));
}

}  // namespace rtrain
