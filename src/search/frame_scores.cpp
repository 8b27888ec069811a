#include "search/frame_scores.h"

#include <algorithm>
#include <tuple>

#include "kernels/ctc_prefix.h"

namespace rtrain {

void find_likely_labels(std::span<const float> frame, int32_t blank, double least, int64_t count,
                        std::vector<int32_t>& labels) {
  labels.clear();
  for (int32_t label = 0; label < std::ssize(frame); ++label) {
    if (frame[label] >= least && label != blank && std::isfinite(frame[label])) {
      labels.push_back(label);
    }
  }
  const auto kept = labels.begin() + std::min(count, std::ssize(labels));
  std::partial_sort(labels.begin(), kept, labels.end(),
                    [&](int32_t a, int32_t b) { return std::tie(frame[b], a) < std::tie(frame[a], b); });
  labels.erase(kept, labels.end());
}

double ctc_log_probability(const FrameScores& scores, std::span<const int32_t> labels) {
  // Times the least probability of a class, it is still no denormal.
  constexpr double kLeastShare = 1e-170;
  // The labels are the odd states. Each has its share of the probability so far; only [first, last] have any.
  const int64_t states = 2 * std::ssize(labels) + 1;
  std::vector<double> shares(states);
  shares[0] = 1;
  int64_t first = 0, last = 0;
  double log_total = 0;
  for (int64_t frame = 0; frame < scores.frames(); ++frame) {
    const auto probability = [own = scores[frame]](int32_t label) {
      return std::exp(std::max<double>(own[label], kernels::kLeastCtcLogProb));
    };
    const double of_blank = probability(scores.blank);
    last = std::min(last + 2, states - 1);
    // From earlier states the frames that are left would not reach the end.
    const int64_t earliest = std::max(first, states - 2 * (scores.frames() - frame));
    double total = 0;
    for (int64_t state = last; state >= earliest; --state) {
      const bool skips = state % 2 == 1 && state > 1 && labels[state / 2] != labels[state / 2 - 1];
      const double reached = shares[state] + (state > 0 ? shares[state - 1] : 0) + (skips ? shares[state - 2] : 0);
      total += shares[state] = reached * (state % 2 == 0 ? of_blank : probability(labels[state / 2]));
    }
    if (!(total > 0)) {
      return -std::numeric_limits<double>::infinity();
    }
    log_total += std::log(total);
    for (int64_t state = first; state <= last; ++state) {
      shares[state] = state >= earliest && shares[state] > kLeastShare * total ? shares[state] / total : 0;
    }
    for (; shares[first] == 0; ++first) {
    }
    for (; shares[last] == 0; --last) {
    }
  }
  return log_total + std::log(shares[states - 1] + (states > 1 ? shares[states - 2] : 0));
}

}  // namespace rtrain
