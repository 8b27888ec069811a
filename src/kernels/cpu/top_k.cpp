#include "kernels/cpu/top_k.h"

#include <algorithm>
#include <array>
#include <limits>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/vector_math.h"

// A row is read twice, the second time from the cache. The first pass finds its maximum and a score that k labels
// reach. The second sums the exponentials, and looks at single labels only in the few blocks that hold such a score.
namespace rtrain::kernels {
namespace {

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();
// A threshold that every score passes, since no comparison with NaN holds.
constexpr float kNoThreshold = std::numeric_limits<float>::quiet_NaN();
constexpr int64_t kScoreBlockVectors = 4;
constexpr int64_t kScoreBlockSize = kScoreBlockVectors * kLanes;

using ScoreBlock = std::array<float, kScoreBlockSize>;

// Calls body(scores, first label, count) for the blocks that cover a row. The last is filled up with minus infinity.
template <typename Body>
RTRAIN_INLINE void for_each_score_block(const float* row, int64_t size, const Body& body) {
  int64_t first = 0;
  for (; first + kScoreBlockSize <= size; first += kScoreBlockSize) {
    body(row + first, first, kScoreBlockSize);
  }
  if (first < size) {
    ScoreBlock last;
    last.fill(kMinusInfinity);
    std::copy(row + first, row + size, last.begin());
    body(last.data(), first, size - first);
  }
}

// For each place in a block, the highest score that any block has there.
ScoreBlock maxima_by_place(const float* row, int64_t size) {
  Vec maxima[kScoreBlockVectors];
  std::fill_n(maxima, kScoreBlockVectors, splat(kMinusInfinity));
  for_each_score_block(row, size, [&](const float* block, int64_t, int64_t) {
    for (int64_t i = 0; i < kScoreBlockVectors; ++i) {
      maxima[i] = max(load(block + i * kLanes), maxima[i]);
    }
  });
  ScoreBlock result;
  for (int64_t i = 0; i < kScoreBlockVectors; ++i) {
    store(result.data() + i * kLanes, maxima[i]);
  }
  return result;
}

// A score that the k best labels exceed. The maxima belong to different labels, so k labels reach the k-th highest.
float first_threshold(const ScoreBlock& maxima, int64_t k) {
  float reached = kMinusInfinity;
  // Counting needs no branches, unlike sorting.
  for (const float candidate : maxima) {
    int32_t count = 0;
    for (const float other : maxima) {
      count += other >= candidate ? 1 : 0;
    }
    reached = std::max(reached, count >= k ? candidate : kMinusInfinity);
  }
  return reached == kMinusInfinity ? kNoThreshold : std::nextafter(reached, kMinusInfinity);
}

// The k best of the labels offered so far, which must come in rising order. It is a heap with the worst on top.
class BestLabelHeap {
 public:
  BestLabelHeap(ScoredLabel* storage, int64_t k, float threshold) : heap_(storage), k_(k), threshold_(threshold) {}

  // A score of at most this cannot enter.
  float threshold() const { return threshold_; }

  // Out of line, to leave the registers to the loop that calls it.
  [[gnu::noinline]] void offer(const float* scores, int64_t first_label, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      if (!(scores[i] <= threshold_)) {
        insert({scores[i], static_cast<int32_t>(first_label + i)});
      }
    }
  }

  void sort() { std::sort_heap(heap_, heap_ + size_, ranks_before); }

 private:
  void insert(ScoredLabel entry) {
    if (size_ == k_) {
      if (!ranks_before(entry, heap_[0])) {
        return;
      }
      std::pop_heap(heap_, heap_ + size_--, ranks_before);
    }
    heap_[size_++] = entry;
    std::push_heap(heap_, heap_ + size_, ranks_before);
    if (size_ == k_) {
      threshold_ = heap_[0].score;
    }
  }

  ScoredLabel* heap_;
  int64_t k_;
  int64_t size_ = 0;
  float threshold_;
};

// Whether a score of the block is above the threshold, or NaN.
RTRAIN_INLINE bool block_passes(const float* block, float threshold) {
  IntVec stays_below = load(block) <= threshold;
  for (int64_t i = 1; i < kScoreBlockVectors; ++i) {
    stays_below &= load(block + i * kLanes) <= threshold;
  }
  using WordVec = int64_t __attribute__((vector_size(32)));
  auto words = bits_as<WordVec>(stays_below);
  words &= __builtin_shufflevector(words, words, 2, 3, 0, 1);
  return (words[0] & words[1]) != -1;
}

// sum + exp(x) for x of at most 0. This is most of the kernel's work, and takes a third fewer instructions than exp():
// nothing can overflow, and a term that is negligible beside 1 need not be accurate.
RTRAIN_INLINE Vec add_exp_of_negative(Vec sum, Vec x) {
  constexpr float kLog2E = 1.44269504F;
  // Adding 1.5 * 2^23 rounds to an integer and leaves it, with the exponent's bias, in the low bits.
  constexpr float kShift = 12582912.0F + 127.0F;
  const Vec bounded = max(splat(-80.0F), x);
  const Vec shifted = bounded * kLog2E + kShift;
  const Vec r = bounded * kLog2E - (shifted - kShift);
  // 2^r within 1e-7, for r from -0.5 to 0.5.
  const Vec series =
      1.0F + r * (0.693146978F + r * (0.240222421F + r * (0.0555073374F + r * (0.00967151281F + r * 0.00132647272F))));
  return sum + series * bits_as<Vec>(bits_as<BitsVec>(shifted) << 23);
}

void top_k_of_row(const float* row, int64_t size, int64_t k, ScoredLabel* best, double* log_sum) {
  const ScoreBlock maxima = maxima_by_place(row, size);
  const float largest = std::ranges::max(maxima);
  BestLabelHeap heap(best, k, k > 0 ? first_threshold(maxima, k) : kNoThreshold);
  Vec sums[kScoreBlockVectors] = {};
  for_each_score_block(row, size, [&](const float* block, int64_t first_label, int64_t count) {
    if (log_sum != nullptr) {
      for (int64_t i = 0; i < kScoreBlockVectors; ++i) {
        sums[i] = add_exp_of_negative(sums[i], load(block + i * kLanes) - largest);
      }
    }
    if (k > 0 && block_passes(block, heap.threshold())) [[unlikely]] {
      heap.offer(block, first_label, count);
    }
  });
  heap.sort();
  if (log_sum != nullptr) {
    *log_sum = largest + std::log(double{sum_of((sums[0] + sums[1]) + (sums[2] + sums[3]))});
  }
}

const float* row_in_float32(Floats row, int64_t size, Scratch& scratch) {
  if (row.is_float32()) {
    return static_cast<const float*>(row.data);
  }
  float* converted = scratch.reserve(round_up(size, kLanes));
  for_each_vector(size, [&](int64_t i, auto n) { store(converted + i, load(row + i, n)); });
  return converted;
}

}  // namespace

void run(const TopKTask& task) {
  const Matrix& scores = task.scores;
  parallel_for(scores.rows, rows_per_task(scores.columns), [&](int64_t begin, int64_t end) {
    Scratch scratch;
    for (int64_t row = begin; row < end; ++row) {
      top_k_of_row(row_in_float32(scores[row], scores.columns, scratch), scores.columns, task.k,
                   task.best + row * task.k, task.log_sums != nullptr ? task.log_sums + row : nullptr);
    }
  });
}

}  // namespace rtrain::kernels
