#include "search/beam.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

#include "ops/transfer.h"

namespace rtrain {
namespace {

constexpr double kNever = -std::numeric_limits<double>::infinity();

struct Entry {
  // Its score is the plain sum.
  Hypothesis hypothesis;
  double normalized = 0;
  bool ended = false;
  // Its place in the scorers' batch, while it goes on.
  int64_t row = 0;
};

using Beam = std::vector<Entry>;

// The best labels of each row: `width` of them, from choice number row * width on.
struct BestLabels {
  Choices choices;
  int64_t width;
};

// In each row, the labels that score above `edge` [rows, 1], filled up to `width` with the lowest that score just that.
at::Tensor lowest_of_equals(const at::Tensor& scores, const at::Tensor& edge, int64_t width) {
  const int64_t size = scores.size(1);
  at::Tensor preference = at::arange(size, 0, -1, scores.options().dtype(at::kInt)) * scores.eq(edge);
  return std::get<1>(preference.masked_fill_(scores.le(edge).logical_not_(), size + 1).topk(width, 1));
}

// Only a row's `count` best labels can enter the beam. One more shows whether top-k had to choose among equals, which
// it does differently on each device. In bfloat16 that is common.
BestLabels best_labels(ScorerSet::Run& run, int64_t count) {
  const at::Tensor& scores = run.scores();
  const int64_t width = std::min(count + 1, scores.size(1));
  const at::Tensor rows = at::arange(scores.size(0), scores.options().dtype(at::kLong)).unsqueeze(1);
  auto [best, labels] = scores.topk(width, 1);
  Choices choices = run.read(rows, labels);

  std::vector<int64_t> tied;
  for (int64_t row = 0; width < scores.size(1) && row < scores.size(0); ++row) {
    const int64_t last = (row + 1) * width - 1;
    if (choices.score(last) != kNever && choices.score(last) == choices.score(last - 1)) {
      tied.push_back(row);
    }
  }
  if (tied.empty()) {
    return {std::move(choices), width};
  }
  const at::Tensor index = to_device(std::move(tied), scores.device());
  const at::Tensor edge = best.narrow(1, width - 1, 1).index_select(0, index);
  labels.index_copy_(0, index, lowest_of_equals(scores.index_select(0, index), edge, width));
  return {run.read(rows, labels), width};
}

struct Candidate {
  double score;
  size_t parent;
  // Both unused if the parent has ended.
  int64_t label;
  int64_t choice;

  bool operator<(const Candidate& other) const {
    return std::tie(other.score, parent, label) < std::tie(score, other.parent, other.label);
  }
};

std::vector<Candidate> best_candidates(const Beam& beam, const BestLabels& best, double divisor, int64_t count) {
  std::vector<Candidate> candidates;
  for (size_t parent = 0; parent < beam.size(); ++parent) {
    const Entry& entry = beam[parent];
    if (entry.ended) {
      candidates.push_back({entry.normalized, parent, 0, 0});
      continue;
    }
    for (int64_t choice = entry.row * best.width; choice < (entry.row + 1) * best.width; ++choice) {
      if (const double added = best.choices.score(choice); added != kNever) {
        candidates.push_back({(entry.hypothesis.score + added) / divisor, parent, best.choices.label(choice), choice});
      }
    }
  }
  if (candidates.empty()) {
    throw Error("the models of the search find every label impossible");
  }
  const auto kept = candidates.begin() + std::min(count, std::ssize(candidates));
  std::partial_sort(candidates.begin(), kept, candidates.end());
  candidates.erase(kept, candidates.end());
  return candidates;
}

// Adds the hypotheses that go on to `next`.
Beam advance(const Beam& beam, const BestLabels& best, int64_t step, bool is_last, const BeamOptions& options,
             Extensions& next) {
  Beam result;
  const double divisor = std::pow(double(step), options.length_exponent);
  for (const Candidate& candidate : best_candidates(beam, best, divisor, options.size)) {
    Entry& entry = result.emplace_back(beam[candidate.parent]);
    if (entry.ended) {
      continue;
    }
    best.choices.add_scores(candidate.choice, entry.hypothesis);
    entry.normalized = candidate.score;
    if (candidate.label != options.end) {
      entry.hypothesis.labels.push_back(int32_t(candidate.label));
    }
    entry.ended = is_last || candidate.label == options.end;
    if (!entry.ended) {
      entry.row = next.add(entry.row, candidate.label);
    }
  }
  return result;
}

}  // namespace

std::vector<NBestList> beam_search(ScorerSet::Run& run, const Lengths& max_steps, const BeamOptions& options) {
  std::vector<Beam> beams;
  for (const int64_t limit : max_steps) {
    const Hypothesis empty{0, {}, std::vector<double>(options.parts)};
    beams.push_back({Entry{.hypothesis = empty, .ended = limit == 0, .row = std::ssize(beams)}});
  }

  const auto is_done = [](const Beam& beam) { return std::ranges::all_of(beam, &Entry::ended); };
  for (int64_t step = 1; !std::ranges::all_of(beams, is_done); ++step) {
    const BestLabels best = best_labels(run, options.size);
    Extensions next;
    for (size_t source = 0; source < beams.size(); ++source) {
      if (!is_done(beams[source])) {
        beams[source] = advance(beams[source], best, step, step == max_steps[source], options, next);
      }
    }
    if (next.size() > 0) {
      run.extend(next);
    }
  }

  std::vector<NBestList> lists(beams.size());
  for (size_t source = 0; source < beams.size(); ++source) {
    for (Entry& entry : beams[source]) {
      entry.hypothesis.score = entry.normalized;
      lists[source].push_back(std::move(entry.hypothesis));
    }
  }
  return lists;
}

}  // namespace rtrain
