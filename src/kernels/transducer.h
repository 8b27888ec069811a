#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <string_view>

#include "kernels/host_device.h"
#include "kernels/matrix.h"

// The transducer loss (Graves, 2012) of packed sequences. A *pair* is a frame and a position in the target, from 0 to
// its length. Its two *scores* are the log probabilities of the blank and of the target's next label.
namespace rtrain::kernels {

// From the logits of some pairs to their scores.
struct PairScoresTask {
  static constexpr std::string_view kName = "pair_scores";

  Matrix logits;
  // The next label of each pair.
  const int64_t* labels;
  int64_t blank;
  // [pairs, 2]
  float* scores;
  // [pairs]: the log of the sum of the exponentials of the logits.
  float* normalizers;
};

// Replaces the logits by their gradient.
struct PairGradientTask {
  static constexpr std::string_view kName = "pair_gradient";

  Matrix logits;
  const int64_t* labels;
  int64_t blank;
  const float* normalizers;
  // [pairs, 2]
  const float* score_gradients;
};

// The sum over all paths through each sequence's pairs. Each frame has a band of adjacent positions, of one width in a
// whole sequence. The pairs are stored frame by frame.
struct TransducerLatticeTask {
  static constexpr std::string_view kName = "transducer_lattice";

  const float* scores;
  // Where each sequence's frames, labels and pairs start, and one more entry for the end.
  const int64_t* frame_offsets;
  const int64_t* target_offsets;
  const int64_t* pair_offsets;
  // The first position of each frame's band.
  const int64_t* band_starts;
  int64_t sequences;
  int64_t longest_target;
  // Whether a label uses up a frame, as the blank does.
  bool is_monotonic;
  // Work space [pairs, 2]: the log probability of all paths up to each pair, and of all paths on from it.
  double* cells;
  // [sequences]; -inf without a path.
  float* log_likelihoods;
  // [pairs, 2]: the probability that a path takes the blank, and the label. It is the derivative by the scores.
  float* occupancies;
};

// One sequence of that task. Every arc raises frame + position, so the pairs with the same sum can be done at once.
class TransducerLattice {
 public:
  static constexpr double kNoPath = -std::numeric_limits<double>::infinity();

  RTRAIN_HOST_DEVICE TransducerLattice(const TransducerLatticeTask& task, int64_t index)
      : frames_(task.frame_offsets[index + 1] - task.frame_offsets[index]),
        labels_(task.target_offsets[index + 1] - task.target_offsets[index]),
        width_(frames_ == 0 ? 0 : (task.pair_offsets[index + 1] - task.pair_offsets[index]) / frames_),
        frames_per_label_(task.is_monotonic ? 1 : 0),
        starts_(task.band_starts + task.frame_offsets[index]),
        scores_(task.scores + 2 * task.pair_offsets[index]),
        cells_(task.cells + 2 * task.pair_offsets[index]),
        occupancies_(task.occupancies + 2 * task.pair_offsets[index]) {}

  RTRAIN_HOST_DEVICE int64_t frames() const { return frames_; }
  RTRAIN_HOST_DEVICE int64_t labels() const { return labels_; }
  RTRAIN_HOST_DEVICE int64_t pairs() const { return frames_ * width_; }
  RTRAIN_HOST_DEVICE int64_t frame_of(int64_t pair) const { return pair / width_; }
  RTRAIN_HOST_DEVICE int64_t position_of(int64_t pair) const { return starts_[pair / width_] + pair % width_; }

  // These two do nothing outside the bands.
  RTRAIN_HOST_DEVICE void sum_paths_to(int64_t frame, int64_t position) const {
    if (const int64_t pair = pair_at(frame, position); pair >= 0) {
      cells_[2 * pair] = frame == 0 && position == 0 ? 0
                                                     : log_add(leaving(frame - 1, position, 0),
                                                               leaving(frame - frames_per_label_, position - 1, 1));
    }
  }

  RTRAIN_HOST_DEVICE void sum_paths_from(int64_t frame, int64_t position) const {
    if (const int64_t pair = pair_at(frame, position); pair >= 0) {
      cells_[2 * pair + 1] = log_add(rest_by(pair, frame, position, 0), rest_by(pair, frame, position, 1));
    }
  }

  // Once all sums are known.
  RTRAIN_HOST_DEVICE double total() const { return rest(0, 0); }

  RTRAIN_HOST_DEVICE void write_occupancies(int64_t pair, double total) const {
    for (int arc = 0; arc < 2; ++arc) {
      const double through = cells_[2 * pair] + rest_by(pair, frame_of(pair), position_of(pair), arc);
      occupancies_[2 * pair + arc] = total == kNoPath ? 0 : expf(static_cast<float>(through - total));
    }
  }

 private:
  // Sums along a path grow large and need doubles; their differences do not. A nan stays one.
  RTRAIN_HOST_DEVICE static double log_add(double a, double b) {
    const double larger = a > b ? a : b;
    return a == kNoPath && b == kNoPath ? kNoPath : larger + log1pf(expf(-fabsf(static_cast<float>(a - b))));
  }

  // Negative outside the bands.
  RTRAIN_HOST_DEVICE int64_t pair_at(int64_t frame, int64_t position) const {
    if (frame < 0 || frame >= frames_ || position < starts_[frame] || position >= starts_[frame] + width_) {
      return -1;
    }
    return frame * width_ + position - starts_[frame];
  }

  // Arc 0 is the blank, and arc 1 the label.
  RTRAIN_HOST_DEVICE double leaving(int64_t frame, int64_t position, int arc) const {
    const int64_t pair = pair_at(frame, position);
    return pair < 0 ? kNoPath : cells_[2 * pair] + scores_[2 * pair + arc];
  }

  RTRAIN_HOST_DEVICE double rest(int64_t frame, int64_t position) const {
    const int64_t pair = pair_at(frame, position);
    return pair >= 0 ? cells_[2 * pair + 1] : frame == frames_ && position == labels_ ? 0 : kNoPath;
  }

  RTRAIN_HOST_DEVICE double rest_by(int64_t pair, int64_t frame, int64_t position, int arc) const {
    return scores_[2 * pair + arc] + rest(frame + (arc == 0 ? 1 : frames_per_label_), position + arc);
  }

  int64_t frames_, labels_, width_, frames_per_label_;
  const int64_t* starts_;
  const float* scores_;
  double* cells_;
  float* occupancies_;
};

}  // namespace rtrain::kernels
