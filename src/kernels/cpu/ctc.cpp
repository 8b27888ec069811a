#include "kernels/cpu/ctc.h"

#include <algorithm>
#include <cmath>
#include <limits>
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

// The target's labels are the odd states, with a blank before, between and after them.
class Lattice {
 public:
  explicit Lattice(const CtcSequence& sequence) : sequence_(sequence), states_(2 * std::ssize(sequence.target) + 1) {}

  // Row t + 1 has the log probability of reaching each state with frame t. Row 0 starts every path.
  std::vector<double> forward() const {
    std::vector<double> alpha((sequence_.frames + 1) * states_, kNever);
    alpha[0] = 0;
    for (int64_t frame = 0; frame < sequence_.frames; ++frame) {
      const double* const before = &alpha[frame * states_];
      for (int64_t state = 0; state < states_; ++state) {
        alpha[(frame + 1) * states_ + state] =
            emission(frame, state) + log_add(before[state], state > 0 ? before[state - 1] : kNever,
                                             skips_to(state) ? before[state - 2] : kNever);
      }
    }
    return alpha;
  }

  double total(const std::vector<double>& alpha) const {
    return log_add(alpha.back(), states_ > 1 ? alpha[alpha.size() - 2] : kNever, kNever);
  }

  // Adds the probability that a path emits each label at each frame.
  void add_occupancy(const std::vector<double>& alpha, float* occupancy) const {
    const double likelihood = total(alpha);
    // The log probability of finishing from each state at the next frame, with that frame's emission.
    std::vector<double> beta(states_ + 2, kNever);
    beta[states_ - 1] = 0;
    for (int64_t frame = sequence_.frames - 1; frame >= 0; --frame) {
      for (int64_t state = 0; state < states_; ++state) {
        const double rest = log_add(beta[state], beta[state + 1], skips_to(state + 2) ? beta[state + 2] : kNever);
        occupancy[frame * sequence_.classes + label(state)] +=
            std::exp(static_cast<float>(alpha[(frame + 1) * states_ + state] + rest - likelihood));
        beta[state] = rest + emission(frame, state);
      }
    }
  }

 private:
  int64_t label(int64_t state) const { return state % 2 == 0 ? sequence_.blank : sequence_.target[state / 2]; }
  double emission(int64_t frame, int64_t state) const {
    return sequence_.log_probs[frame * sequence_.classes + label(state)];
  }
  // The blank between two labels may be left out if they differ.
  bool skips_to(int64_t state) const { return state >= 2 && state < states_ && label(state) != label(state - 2); }

  const CtcSequence& sequence_;
  int64_t states_;
};

float log_likelihood(const CtcSequence& sequence) {
  // A softmax spreads a NaN over its whole frame. It must show even if no path passes through that frame.
  for (int64_t frame = 0; frame < sequence.frames; ++frame) {
    if (std::isnan(sequence.log_probs[frame * sequence.classes])) {
      return std::numeric_limits<float>::quiet_NaN();
    }
  }
  const Lattice lattice(sequence);
  const std::vector<double> alpha = lattice.forward();
  const double likelihood = lattice.total(alpha);
  if (sequence.gradient != nullptr && std::isfinite(likelihood)) {
    lattice.add_occupancy(alpha, sequence.gradient);
  }
  return static_cast<float>(likelihood);
}

}  // namespace

void ctc_log_likelihoods(std::span<const CtcSequence> sequences, float* results) {
  const int64_t parts = count_parts(std::ssize(sequences), 1);
  run_parts(parts, [&](int64_t part) {
    // Batches are often sorted by length, so the threads take turns.
    for (int64_t i = part; i < std::ssize(sequences); i += parts) {
      results[i] = log_likelihood(sequences[i]);
    }
  });
}

}  // namespace rtrain::kernels
