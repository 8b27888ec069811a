#include "kernels/cpu/cross_entropy.h"

#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/vector_math.h"

namespace rtrain::kernels {
namespace {

template <typename Lanes, typename V = typename Lanes::Vector>
float largest_of(Floats x, int64_t size, Lanes lanes) {
  constexpr float kLowest = -std::numeric_limits<float>::infinity();
  V largest = splat<V>(kLowest);
  for_each_vector(
      size, [&](int64_t i, auto n) { largest = max(largest, first_lanes(load(x + i, n), n, kLowest)); }, lanes);
  return max_of(largest);
}

// Leaves the row's probabilities in `powers`, once they are multiplied by `share`.
struct RowLoss {
  template <typename Lanes, typename V = typename Lanes::Vector>
  RowLoss(Floats logits, int64_t size, int64_t target, LabelWeights weights, float* powers, Lanes lanes) {
    const float largest = largest_of(logits, size, lanes);
    V power_sum{};
    V logit_sum{};
    for_each_vector(
        size,
        [&](int64_t i, auto n) {
          const V shifted = load(logits + i, n) - largest;
          const V power = first_lanes(exp(shifted), n);
          store(powers + i, power);
          power_sum += power;
          logit_sum += first_lanes(shifted, n);
        },
        lanes);
    const float total = sum_of(power_sum);
    share = 1 / total;
    loss = std::log(total) - (weights.target - weights.other) * (load(logits + target, 1)[0] - largest);
    // Without smoothing, other labels may have a logit of minus infinity.
    if (weights.other != 0) {
      loss -= weights.other * sum_of(logit_sum);
    }
  }

  double loss;
  float share;
};

// `powers` is working memory for a row.
template <typename Lanes>
double loss_of_row(const CrossEntropyTask& task, int64_t row, float* powers, Lanes lanes) {
  const int64_t size = task.logits.columns;
  const int64_t target = task.targets[row];
  const LabelWeights weights = task.weights;
  const auto [loss, share] = RowLoss(task.logits[row], size, target, weights, powers, lanes);
  if (task.gradient) {
    const Floats gradient = task.gradient[row];
    for_each_vector(
        size, [&](int64_t i, auto n) { store(gradient + i, load(powers + i, lanes) * share - weights.other, n); },
        lanes);
    store(gradient + target, splat(powers[target] * share - weights.target), 1);
  }
  return loss;
}

// With p and q the two distributions and d the difference of their logits, the two divergences add up to the sum of
// (p - q) d. Its gradient for the first row is p - q + p (d - mean of d under p).
template <typename Lanes, typename V = typename Lanes::Vector>
double loss_of_pair(const CrossEntropyTask& task, float consistency, int64_t pair, float* p, float* q, Lanes lanes) {
  const int64_t size = task.logits.columns;
  const int64_t target = task.targets[pair];
  const LabelWeights weights = task.weights;
  const Floats a = task.logits[2 * pair];
  const Floats b = task.logits[2 * pair + 1];
  const RowLoss first(a, size, target, weights, p, lanes);
  const RowLoss second(b, size, target, weights, q, lanes);
  if (task.gradient) {
    V under_p{};
    V under_q{};
    for_each_vector(
        size,
        [&](int64_t i, auto n) {
          const V d = load(a + i, n) - load(b + i, n);
          under_p += load(p + i, lanes) * d;
          under_q += load(q + i, lanes) * d;
        },
        lanes);
    const float p_mean = sum_of(under_p) * first.share;
    const float q_mean = sum_of(under_q) * second.share;
    const Floats for_a = task.gradient[2 * pair];
    const Floats for_b = task.gradient[2 * pair + 1];
    for_each_vector(
        size,
        [&](int64_t i, auto n) {
          const V d = load(a + i, n) - load(b + i, n);
          const V p_i = load(p + i, lanes) * first.share;
          const V q_i = load(q + i, lanes) * second.share;
          const V wanted = if_less(count_from(i, lanes) ^ static_cast<uint32_t>(target), 1, splat<V>(weights.target),
                                   splat<V>(weights.other));
          store(for_a + i, 0.5F * (p_i - wanted + consistency * (p_i - q_i + p_i * (d - p_mean))), n);
          store(for_b + i, 0.5F * (q_i - wanted + consistency * (q_i - p_i - q_i * (d - q_mean))), n);
        },
        lanes);
  }
  return (first.loss + second.loss) / 2;
}

// Sums loss(index, memory, lanes) over groups of `rows` rows. The memory has room for one group.
template <typename Loss>
void sum_losses(const CrossEntropyTask& task, int64_t rows, const Loss& loss) {
  std::vector<double> losses(task.logits.rows / rows);
  parallel_for(std::ssize(losses), rows_per_task(task.logits.columns), [&](int64_t begin, int64_t end, auto lanes) {
    Scratch scratch;
    float* memory = scratch.reserve(rows * round_up(task.logits.columns, kWideLanes));
    for (int64_t i = begin; i < end; ++i) {
      losses[i] = loss(i, memory, lanes);
    }
  });
  *task.loss.sums = static_cast<float>(std::accumulate(losses.begin(), losses.end(), 0.0));
}

}  // namespace

void run(const CrossEntropyTask& task) {
  sum_losses(task, 1, [&](int64_t row, float* memory, auto lanes) { return loss_of_row(task, row, memory, lanes); });
}

void run_on_pairs(const CrossEntropyTask& task, float consistency) {
  sum_losses(task, 2, [&](int64_t pair, float* memory, auto lanes) {
    return loss_of_pair(task, consistency, pair, memory, memory + round_up(task.logits.columns, kWideLanes), lanes);
  });
}

}  // namespace rtrain::kernels
