#include "kernels/cpu/transducer.h"

#include <cmath>
#include <limits>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/vector_math.h"

namespace rtrain::kernels {
namespace {

float element_of(Floats row, int64_t column) { return load(row + column, 1)[0]; }

float log_sum_exp_of(Floats row, int64_t size) {
  constexpr float kLowest = -std::numeric_limits<float>::infinity();
  Vec largest = splat(kLowest);
  for_each_vector(size, [&](int64_t i, auto n) { largest = max(largest, first_lanes(load(row + i, n), n, kLowest)); });
  const float shift = max_of(largest);
  Vec sum{};
  for_each_vector(size, [&](int64_t i, auto n) { sum += first_lanes(exp(load(row + i, n) - shift), n); });
  return shift + std::log(sum_of(sum));
}

float walk_lattice(const TransducerLattice& lattice) {
  for (int64_t pair = 0, mirrored = lattice.pairs() - 1; mirrored >= 0; ++pair, --mirrored) {
    lattice.sum_paths_to(lattice.frame_of(pair), lattice.position_of(pair));
    lattice.sum_paths_from(lattice.frame_of(mirrored), lattice.position_of(mirrored));
  }
  const double total = lattice.total();
  for (int64_t pair = 0; pair < lattice.pairs(); ++pair) {
    lattice.write_occupancies(pair, total);
  }
  return static_cast<float>(total);
}

}  // namespace

void run(const PairScoresTask& task) {
  const Matrix logits = task.logits;
  parallel_for(logits.rows, rows_per_task(logits.columns), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const float normalizer = task.normalizers[row] = log_sum_exp_of(logits[row], logits.columns);
      task.scores[2 * row] = element_of(logits[row], task.blank) - normalizer;
      task.scores[2 * row + 1] = element_of(logits[row], task.labels[row]) - normalizer;
    }
  });
}

void run(const PairGradientTask& task) {
  const Matrix logits = task.logits;
  parallel_for(logits.rows, rows_per_task(logits.columns), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const Floats x = logits[row];
      const int64_t label = task.labels[row];
      const float of_blank = task.score_gradients[2 * row];
      const float of_label = task.score_gradients[2 * row + 1];
      // Tiny probabilities would give denormal products, which are slow.
      const auto through_softmax = [factor = -(of_blank + of_label), normalizer = task.normalizers[row]](Vec logit) {
        return logit - normalizer < -40.0F ? Vec{} : exp(logit - normalizer) * factor;
      };
      // Before the rounding to 16 bits, since their two terms may nearly cancel.
      const Vec at_label = through_softmax(load(x + label, 1)) + of_label;
      const Vec at_blank = (label == task.blank ? at_label : through_softmax(load(x + task.blank, 1))) + of_blank;
      for_each_vector(logits.columns, [&](int64_t i, auto n) { store(x + i, through_softmax(load(x + i, n)), n); });
      store(x + label, at_label, 1);
      store(x + task.blank, at_blank, 1);
    }
  });
}

void run(const TransducerLatticeTask& task) {
  const int64_t parts = count_parts(task.sequences, 1);
  run_parts(parts, [&](int64_t part) {
    for (int64_t i = part; i < task.sequences; i += parts) {
      task.log_likelihoods[i] = walk_lattice(TransducerLattice(task, i));
    }
  });
}

}  // namespace rtrain::kernels
