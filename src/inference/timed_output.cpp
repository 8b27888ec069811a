#include "inference/timed_output.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "ops/transfer.h"

namespace rtrain {
namespace {

// Any vocabulary can say where its words begin: at the labels that add a word to the text of those just before them.
std::vector<WordOfLabels> decoded_words(std::span<const int32_t> labels, const Vocabulary& vocabulary) {
  constexpr int64_t kLabelsBefore = 8;
  const auto count_words = [&](int64_t first, int64_t end) {
    return std::ssize(split_words(replace_invalid_utf8(vocabulary.decode(labels.subspan(first, end - first)))));
  };
  const std::string text = replace_invalid_utf8(vocabulary.decode(labels));
  const std::vector<std::string_view> texts = split_words(text);
  std::vector<WordOfLabels> words;
  for (int64_t i = 0; i < std::ssize(labels); ++i) {
    const int64_t first = std::max<int64_t>(i - kLabelsBefore, words.empty() ? 0 : words.back().first);
    int64_t added = count_words(first, i + 1) - count_words(first, i);
    if (added <= 0 && !words.empty() && count_words(i, i + 1) > 0) {
      words.back().end = i + 1;
    }
    // A label without text, such as a lone mark for the start of a word, belongs to the next.
    const int64_t start = std::min(words.empty() ? 0 : words.back().end, i);
    for (; added > 0 && words.size() < texts.size(); --added) {
      words.push_back({std::string(texts[words.size()]), start, i + 1});
    }
  }
  while (words.size() < texts.size()) {
    words.push_back({std::string(texts[words.size()]), std::ssize(labels) - 1, std::ssize(labels)});
  }
  return words;
}

}  // namespace

std::optional<TimedOutput> TimedOutput::find(const Experiment& experiment) {
  const std::vector<std::string> nodes = experiment.output_nodes();
  if (experiment.outputs.size() != 1 || nodes.empty()) {
    return std::nullopt;
  }
  const Setting& setting = experiment.outputs[0].second;
  const Spec spec = experiment.network().spec_of(setting);
  const bool is_timed_search = spec.search && spec.search->frames != Spec::Search::Frames::none;
  const std::string key = is_timed_search ? spec.search->vocab_of : spec.alignment ? spec.alignment->target : "";
  if (!experiment.schema().contains(key) || !experiment.schema().at(key).vocab) {
    return std::nullopt;
  }
  TimedOutput output(setting, spec, experiment.schema().at(key).vocab);
  if (spec.alignment && experiment.network().plan(false, nodes).data_keys().contains(key)) {
    output.target_key_ = key;
  }
  return output;
}

std::vector<std::string> TimedOutput::further_values() const {
  return spec_.search ? std::vector{node_ + ".frames", node_ + ".confidences"} : std::vector{node_ + ".scores"};
}

NBestList TimedOutput::read(const Results& results) const {
  if (spec_.alignment) {
    return hypotheses_of_paths(results.values.at(node_), results.values.at(node_ + ".scores").values,
                               spec_.alignment->blank);
  }
  NBestList best;
  for (NBestList& list : read_hypotheses(results.values, node_)) {
    best.push_back(std::move(list.at(0)));
  }
  return best;
}

const Layout& TimedOutput::frames(const Results& results) const {
  const Layout& own = *results.values.at(node_).layout;
  const Layout& frames = spec_.search ? *own.nesting().outer : own;
  if (frames.times().step == 0) {
    throw setting_.error("the times of its frames are not known, since a node before it picks or joins frames");
  }
  return frames;
}

Results TimedOutput::as_results(const Hypothesis& hypothesis, const LayoutPtr& frames) const {
  if (spec_.search) {
    return {{}, rtrain::as_results({{hypothesis}}, *spec_.search, frames, node_)};
  }
  std::vector<int64_t> path(frames->rows(), spec_.alignment->blank);
  std::vector<float> scores(path.size());
  for (size_t i = 0; i < hypothesis.labels.size(); ++i) {
    const auto [begin, end, confidence] = hypothesis.spans[i];
    std::fill(path.begin() + begin, path.begin() + end, hypothesis.labels[i]);
    std::fill(scores.begin() + begin, scores.begin() + end, std::log(confidence));
  }
  return {{},
          {{node_, {to_tensor(Array::of(std::move(path))), frames}},
           {node_ + ".scores", {to_tensor(Array::of(std::move(scores))), frames}}}};
}

std::vector<WordOfLabels> TimedOutput::words_of(const Hypothesis& hypothesis) const {
  const std::span<const int32_t> labels = hypothesis.labels;
  std::vector<WordOfLabels> words;
  words.reserve(hypothesis.words.size());
  for (const SpeltWord& word : hypothesis.words) {
    words.push_back({word.text, words.empty() ? 0 : words.back().end, word.end});
  }
  if (!has_own_words()) {
    const std::span<const int32_t> text = vocabulary_->without_affixes(labels);
    words = decoded_words(text, *vocabulary_);
    for (WordOfLabels& word : words) {
      word.first += text.data() - labels.data();
      word.end += text.data() - labels.data();
    }
  }
  for (WordOfLabels& word : words) {
    for (; word.first + 1 < word.end && labels[word.first] == vocabulary_->word_separator(); ++word.first) {
    }
    for (; word.first + 1 < word.end && labels[word.end - 1] == vocabulary_->word_separator(); --word.end) {
    }
  }
  return words;
}

}  // namespace rtrain
