#include "metrics/error_analysis.h"

#include <algorithm>
#include <map>

#include "base/located.h"
#include "base/rng.h"
#include "base/text.h"

namespace rtrain {

void ErrorAnalysis::add(std::string tag, std::string reference, std::string hypothesis) {
  Sequence& added = sequences_.emplace_back(Sequence{std::move(tag), std::move(reference), std::move(hypothesis)});
  added.pairs = located([&] { return fmt::format("sequence '{}'", excerpt(added.tag, 200)); },
                        [&] { return align_words(split_words(added.reference), split_words(added.hypothesis)); });
  for (const AlignedWords& pair : added.pairs) {
    ++added.counts.edits[size_t(pair.edit)];
    ++total_.edits[size_t(pair.edit)];
  }
}

std::vector<const ErrorAnalysis::Sequence*> ErrorAnalysis::worst(size_t count) const {
  std::vector<const Sequence*> wrong;
  for (const Sequence& sequence : sequences_) {
    if (sequence.counts.errors() > 0) {
      wrong.push_back(&sequence);
    }
  }
  std::ranges::stable_sort(wrong, std::greater(), [](const Sequence* sequence) { return sequence->counts.errors(); });
  wrong.resize(std::min(count, wrong.size()));
  return wrong;
}

std::vector<ErrorAnalysis::Confusion> ErrorAnalysis::commonest(Edit edit, size_t count) const {
  std::map<std::pair<std::string_view, std::string_view>, int64_t> counts;
  for (const Sequence& sequence : sequences_) {
    for (const AlignedWords& pair : sequence.pairs) {
      if (pair.edit == edit) {
        ++counts[{pair.reference, pair.hypothesis}];
      }
    }
  }
  std::vector<Confusion> confusions;
  confusions.reserve(counts.size());
  for (const auto& [words, times] : counts) {
    confusions.push_back({{edit, words.first, words.second}, times});
  }
  std::ranges::stable_sort(confusions, std::greater(), &Confusion::count);
  confusions.resize(std::min(count, confusions.size()));
  return confusions;
}

std::pair<double, double> ErrorAnalysis::bootstrap_interval() const {
  constexpr size_t kDraws = 1000, kInEachTail = 25;
  Rng rng(0);
  std::vector<double> rates(kDraws);
  for (double& rate : rates) {
    int64_t errors = 0, words = 0;
    for (size_t i = 0; i < sequences_.size(); ++i) {
      const Counts& drawn = sequences_[rng.between(0, std::ssize(sequences_) - 1)].counts;
      errors += drawn.errors();
      words += drawn.words();
    }
    rate = double(errors) / double(std::max<int64_t>(words, 1));
  }
  std::ranges::sort(rates);
  return {rates[kInEachTail], rates[kDraws - 1 - kInEachTail]};
}

}  // namespace rtrain
