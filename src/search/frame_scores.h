#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

// What the searches that go frame by frame share. It is all on the host.
namespace rtrain {

// The log-probabilities of one sequence, [frames, classes].
struct FrameScores {
  std::span<const float> values;
  int64_t classes;
  int32_t blank;

  int64_t frames() const { return std::ssize(values) / classes; }
  std::span<const float> operator[](int64_t frame) const { return values.subspan(frame * classes, classes); }
};

// log(exp(a) + exp(b))
inline double log_add(double a, double b) {
  constexpr double kNegligible = 25;
  const double larger = std::max(a, b);
  const double gap = larger - std::min(a, b);
  return gap < kNegligible ? larger + std::log1p(std::exp(float(-gap))) : larger;
}

// Names a sequence of labels or words: that of the sequence `key`, with one more.
inline uint64_t key_with(uint64_t key, int64_t item) {
  const uint64_t mixed = (key ^ uint64_t(item + 2)) * 0x9e3779b97f4a7c15;
  return (mixed ^ (mixed >> 29)) * 0xbf58476d1ce4e5b9 + 1;
}

// Replaces `labels` by those of a frame with a score of at least `least`, best first, at most `count` of them, and not
// the blank.
void find_likely_labels(std::span<const float> frame, int32_t blank, double least, int64_t count,
                        std::vector<int32_t>& labels);

// The log of the sum over all CTC alignments of the labels. Only alignments below 10^-170 of the others at some frame
// are left out, which makes its time linear in the frames.
double ctc_log_probability(const FrameScores& scores, std::span<const int32_t> labels);

}  // namespace rtrain
