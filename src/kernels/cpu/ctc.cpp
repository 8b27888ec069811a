#include "kernels/cpu/ctc.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <vector>

#include "kernels/cpu/parallel.h"

namespace rtrain::kernels {
namespace {

constexpr double kNever = -std::numeric_limits<double>::infinity();

// Sums along a path grow large and need doubles; their differences do not.
double log_add(double a, double b, double c) {
  const double largest = std::max({a, b, c});
  if (largest == kNever) {
    return kNever;
  }
  const auto share = [&](double x) { return x == kNever ? 0 : std::exp(static_cast<float>(x - largest)); };
  return largest + std::log(share(a) + share(b) + share(c));
}

struct CtcSequence {
  const float* log_probs;
  int64_t frames;
  int64_t classes;
  std::span<const int64_t> target;
  int64_t blank;
  // May be null.
  float* occupancy;
};

CtcSequence sequence_of(const CtcForward& task, int64_t index) {
  const CtcBatch& batch = task.batch;
  const int64_t first = batch.frame_offsets[index] * batch.logits.columns;
  return {static_cast<const float*>(batch.logits.values.data) + first,
          batch.frame_offsets[index + 1] - batch.frame_offsets[index],
          batch.logits.columns,
          {batch.labels + batch.target_offsets[index], batch.labels + batch.target_offsets[index + 1]},
          batch.blank,
          task.occupancy != nullptr ? task.occupancy + first : nullptr};
}

// The target's labels are the odd states, with a blank before, between and after them.
class Lattice {
 public:
  explicit Lattice(const CtcSequence& sequence)
      : sequence_(sequence),
        states_(2 * std::ssize(sequence.target) + 1),
        kept_rows_(sequence.occupancy != nullptr ? sequence.frames + 1 : 2),
        alpha_(kept_rows_ * states_, kNever) {}

  // Gives the log likelihood.
  double forward() {
    alpha(0)[0] = 0;
    for (int64_t frame = 0; frame < sequence_.frames; ++frame) {
      const double* const before = alpha(frame);
      double* const after = alpha(frame + 1);
      for (int64_t state = 0; state < states_; ++state) {
        after[state] = emission(frame, state) + log_add(before[state], state > 0 ? before[state - 1] : kNever,
                                                        skips_to(state) ? before[state - 2] : kNever);
      }
    }
    const double* const last = alpha(sequence_.frames);
    return log_add(last[states_ - 1], states_ > 1 ? last[states_ - 2] : kNever, kNever);
  }

  // Adds the probability that a path emits each label at each frame.
  void add_occupancy(double likelihood) {
    // The log probability of finishing from each state at the next frame, with that frame's emission.
    std::vector<double> beta(states_ + 2, kNever);
    beta[states_ - 1] = 0;
    for (int64_t frame = sequence_.frames - 1; frame >= 0; --frame) {
      const double* const reached = alpha(frame + 1);
      float* const occupancy = sequence_.occupancy + frame * sequence_.classes;
      for (int64_t state = 0; state < states_; ++state) {
        const double rest = log_add(beta[state], beta[state + 1], skips_to(state + 2) ? beta[state + 2] : kNever);
        occupancy[label(state)] += std::exp(static_cast<float>(reached[state] + rest - likelihood));
        beta[state] = rest + emission(frame, state);
      }
    }
  }

 private:
  // The log probability of reaching each state in so many frames. Without a gradient only the last two are kept.
  double* alpha(int64_t frames) { return &alpha_[frames % kept_rows_ * states_]; }
  int64_t label(int64_t state) const { return state % 2 == 0 ? sequence_.blank : sequence_.target[state / 2]; }
  double emission(int64_t frame, int64_t state) const {
    return sequence_.log_probs[frame * sequence_.classes + label(state)];
  }
  // The blank between two labels may be left out if they differ.
  bool skips_to(int64_t state) const { return state >= 2 && state < states_ && label(state) != label(state - 2); }

  const CtcSequence& sequence_;
  int64_t states_;
  int64_t kept_rows_;
  std::vector<double> alpha_;
};

float log_likelihood(const CtcSequence& sequence) {
  // A softmax spreads a NaN over its whole frame. It must show even if no path passes through that frame.
  for (int64_t frame = 0; frame < sequence.frames; ++frame) {
    if (std::isnan(sequence.log_probs[frame * sequence.classes])) {
      return std::numeric_limits<float>::quiet_NaN();
    }
  }
  Lattice lattice(sequence);
  const double likelihood = lattice.forward();
  if (sequence.occupancy != nullptr && std::isfinite(likelihood)) {
    lattice.add_occupancy(likelihood);
  }
  return static_cast<float>(likelihood);
}

}  // namespace

void run(const CtcForward& task) {
  const int64_t parts = count_parts(task.batch.sequences, 1);
  run_parts(parts, [&](int64_t part) {
    // Batches are often sorted by length, so the threads take turns.
    for (int64_t i = part; i < task.batch.sequences; i += parts) {
      task.log_likelihoods[i] = log_likelihood(sequence_of(task, i));
    }
  });
}

}  // namespace rtrain::kernels
