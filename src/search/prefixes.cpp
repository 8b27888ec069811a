#include "search/prefixes.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "search/frame_scores.h"

namespace rtrain {

Prefixes::Prefixes(const ScorerSet& scorers, const Layout& sources, std::span<const Sequences> inputs, Context& context)
    : weights_(scorers.weights()),
      run_(scorers.start(sources, inputs, context)),
      prefixes_(sources.size(), {.parts = std::vector<double>(weights_.size())}) {
  std::vector<int64_t> all(prefixes_.size());
  std::iota(all.begin(), all.end(), 0);
  score_new(all);
}

int64_t Prefixes::last_label(int64_t index) const {
  const int64_t link = prefixes_[index].last_link;
  return link < 0 ? Extensions::kNoLabel : links_[link].label;
}

double Prefixes::added(const Prefix& prefix, size_t scorer, int64_t label) const {
  return prefix.next.values<float>()[scorer * prefix.next.shape()[2] + label];
}

double Prefixes::score_with(int64_t index, int64_t label) const {
  double sum = prefixes_[index].score;
  for (size_t scorer = 0; scorer < weights_.size(); ++scorer) {
    sum += weights_[scorer] == 0 ? 0 : weights_[scorer] * added(prefixes_[index], scorer, label);
  }
  if (std::isnan(sum)) {
    throw Error("a model of the search gave the score nan");
  }
  return sum;
}

void Prefixes::extend(const Extensions& next, const std::vector<LabelSpan>& spans) {
  std::vector<Prefix> prefixes;
  prefixes.reserve(next.size());
  std::vector<int64_t> grown, growing;
  bool changes = next.size() != size();
  for (int64_t i = 0; i < next.size(); ++i) {
    const int64_t parent = next.parents[i], label = next.labels[i];
    Prefix& prefix = prefixes.emplace_back(prefixes_[parent]);
    changes = changes || parent != i || label != Extensions::kNoLabel;
    if (label == Extensions::kNoLabel) {
      continue;
    }
    links_.push_back({prefix.last_link, int32_t(label), spans.empty() ? LabelSpan() : spans[i]});
    prefix.last_link = std::ssize(links_) - 1;
    prefix.key = key_with(prefix.key, label);
    prefix.score = score_with(parent, label);
    for (size_t scorer = 0; scorer < weights_.size(); ++scorer) {
      prefix.parts[scorer] += added(prefix, scorer, label);
    }
    grown.push_back(i);
    growing.push_back(parent);
  }
  prefixes_ = std::move(prefixes);
  if (!growing.empty()) {
    std::ranges::sort(growing);
    growing.erase(std::unique(growing.begin(), growing.end()), growing.end());
    run_.revisit(growing);
  }
  if (changes && next.size() > 0) {
    run_.extend(next);
  }
  score_new(grown);
}

void Prefixes::score_new(const std::vector<int64_t>& indices) {
  if (weights_.empty() || indices.empty()) {
    return;
  }
  const Array table = run_.scores(indices).table();
  for (int64_t row = 0; row < std::ssize(indices); ++row) {
    prefixes_[indices[row]].next = table.slice(row, row + 1);
  }
}

Hypothesis Prefixes::finished(int64_t index, int64_t end) const {
  const Prefix& prefix = prefixes_[index];
  Hypothesis hypothesis{.labels = {}, .parts = prefix.parts};
  for (size_t scorer = 0; scorer < weights_.size(); ++scorer) {
    hypothesis.parts[scorer] += added(prefix, scorer, end);
  }
  for (int64_t link = prefix.last_link; link >= 0; link = links_[link].previous) {
    hypothesis.labels.push_back(links_[link].label);
    hypothesis.spans.push_back(links_[link].span);
  }
  std::ranges::reverse(hypothesis.labels);
  std::ranges::reverse(hypothesis.spans);
  return hypothesis;
}

}  // namespace rtrain
