#include "search/beam.h"

#include <ATen/ops/arange.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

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

// Only a row's `count` best labels can enter the beam. One more shows whether top-k had to choose among equals, which
// it does differently on each device; only then is it worth sorting.
BestLabels best_labels(ScorerSet::Run& run, int64_t count) {
  const at::Tensor& scores = run.scores();
  const int64_t width = std::min(count + 1, scores.size(1));
  const at::Tensor rows = at::arange(scores.size(0), scores.options().dtype(at::kLong)).unsqueeze(1);
  Choices choices = run.read(rows, std::get<1>(scores.topk(width, 1)));

  for (int64_t row = 0; width < scores.size(1) && row < scores.size(0); ++row) {
    const int64_t last = (row + 1) * width - 1;
    if (choices.score(last) != kNever && choices.score(last) == choices.score(last - 1)) {
      const at::Tensor order = std::get<1>(scores.sort(/*stable=*/std::optional(true), 1, /*descending=*/true));
      return {run.read(rows, order.narrow(1, 0, width)), width};
    }
  }
  return {std::move(choices), width};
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
