#include "kernels/cpu/cross_entropy.h"

#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/simd.h"

namespace rtrain::kernels {
namespace {

float largest_of(Floats x, int64_t size) {
  constexpr float kLowest = -std::numeric_limits<float>::infinity();
  Vec largest = splat(kLowest);
  for_each_vector(size, [&](int64_t i, auto n) { largest = max(largest, first_lanes(load(x + i, n), n, kLowest)); });
  return max_of(largest);
}

// `powers` is working memory for a row.
double row_loss(Floats logits, int64_t size, int64_t target, LabelWeights weights, Floats gradient, float* powers) {
  const float largest = largest_of(logits, size);
  Vec power_sum{};
  Vec logit_sum{};
  for_each_vector(size, [&](int64_t i, auto n) {
    const Vec shifted = load(logits + i, n) - largest;
    const Vec power = first_lanes(exp(shifted), n);
    store(powers + i, power);
    power_sum += power;
    logit_sum += first_lanes(shifted, n);
  });
  const float total = sum_of(power_sum);
  double loss = std::log(total) - (weights.target - weights.other) * (load(logits + target, 1)[0] - largest);
  // Without smoothing, other labels may have a logit of minus infinity.
  if (weights.other != 0) {
    loss -= weights.other * sum_of(logit_sum);
  }
  if (gradient) {
    const float share = 1 / total;
    for_each_vector(size, [&](int64_t i, auto n) { store(gradient + i, load(powers + i) * share - weights.other, n); });
    store(gradient + target, splat(powers[target] / total - weights.target), 1);
  }
  return loss;
}

}  // namespace

void run(const CrossEntropyTask& task) {
  const Matrix logits = task.logits;
  const Matrix gradient = task.gradient;
  std::vector<double> losses(logits.rows);
  parallel_for(logits.rows, rows_per_task(logits.columns), [&](int64_t begin, int64_t end) {
    Scratch scratch;
    float* powers = scratch.reserve(round_up(logits.columns, kLanes));
    for (int64_t row = begin; row < end; ++row) {
      losses[row] = row_loss(logits[row], logits.columns, task.targets[row], task.weights,
                             gradient ? gradient[row] : Floats(), powers);
    }
  });
  *task.loss.sums = static_cast<float>(std::accumulate(losses.begin(), losses.end(), 0.0));
}

}  // namespace rtrain::kernels
