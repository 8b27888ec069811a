#include <algorithm>
#include <limits>

#include "kernels/cpu/attention.h"
#include "kernels/cpu/attention_work.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/rotation.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/vector_math.h"

// Attention for a few queries, as in decoding. Keys and values are read in place, a block at a time, and all queries
// use a block while it is in the processor's cache. The softmax is updated from block to block (Milakov and
// Gimelshein, 2018), so one pass is enough.
namespace rtrain::kernels {
namespace {

constexpr int64_t kKeysPerBlock = 32;
// The least work that is worth a thread, counted in features of the keys that are read.
constexpr int64_t kFeaturesPerThread = 16384;
constexpr float kNoScore = -std::numeric_limits<float>::infinity();

RTRAIN_INLINE Vec add_neighbours(Vec a, Vec b) {
  return __builtin_shufflevector(a, b, 0, 2, 8, 10, 4, 6, 12, 14) +
         __builtin_shufflevector(a, b, 1, 3, 9, 11, 5, 7, 13, 15);
}

// Lane i of the result is the sum of the lanes of x[i].
RTRAIN_INLINE Vec sum_of_each(const Vec (&x)[kLanes]) {
  const Vec low = add_neighbours(add_neighbours(x[0], x[1]), add_neighbours(x[2], x[3]));
  const Vec high = add_neighbours(add_neighbours(x[4], x[5]), add_neighbours(x[6], x[7]));
  return __builtin_shufflevector(low, high, 0, 1, 2, 3, 8, 9, 10, 11) +
         __builtin_shufflevector(low, high, 4, 5, 6, 7, 12, 13, 14, 15);
}

// The type of keys and values is fixed when compiling, which keeps its test out of the inner loops.
template <FloatType Type>
class DirectWorker {
 public:
  DirectWorker(const AttentionTask& task, const AttentionRows& rows, Scratch& scratch)
      : task_(task), rows_(rows), scratch_(scratch), size_(task.head_dim), group_size_(task.group_size()) {}

  void attend(int64_t sequence, int64_t first_kv_head, int64_t end_kv_head) {
    first_query_ = task_.query_offsets[sequence];
    query_count_ = task_.queries_of(sequence);
    key_count_ = task_.keys_of(sequence);
    first_position_ = key_count_ - query_count_;
    first_head_ = first_kv_head * group_size_;
    end_head_ = end_kv_head * group_size_;
    states_ = scratch_.reserve((end_head_ - first_head_) * query_count_ * state_size());

    read_queries();
    const int64_t end = task_.window.end_key(key_count_ - 1, key_count_);
    for (int64_t first = task_.window.first_key(first_position_); first < end; first += kKeysPerBlock) {
      const int64_t count = std::min(kKeysPerBlock, end - first);
      locate_block(task_.key_offsets[sequence] + first, count);
      prefetch_head(first_kv_head, count);
      for (int64_t kv_head = first_kv_head; kv_head < end_kv_head; ++kv_head) {
        if (kv_head + 1 < end_kv_head) {
          prefetch_head(kv_head + 1, count);
        }
        attend_to_block(kv_head, first, count);
      }
    }
    write_results();
  }

 private:
  // What one head of one query has gathered so far. Weights are exp(score - largest_score).
  struct State {
    float* query;
    float* weighted_values;
    float& largest_score;
    float& weight_sum;
  };

  int64_t state_size() const { return 2 * size_ + kLanes; }
  State state_of(int64_t head, int64_t i) const {
    float* floats = states_ + ((head - first_head_) * query_count_ + i) * state_size();
    return {floats, floats + size_, floats[2 * size_], floats[2 * size_ + 1]};
  }

  static Vec load_at(void* row, int64_t column) { return load(Floats(row, Type) + column); }

  void read_queries() const {
    const float scale = task_.scale;
    for (int64_t head = first_head_; head < end_head_; ++head) {
      for (int64_t i = 0; i < query_count_; ++i) {
        const State state = state_of(head, i);
        const Floats query = rows_.q.at(first_query_ + i, head);
        for (int64_t c = 0, size = size_; c < size; c += kLanes) {
          store(state.query + c, load(query + c) * scale);
          store(state.weighted_values + c, Vec{});
        }
        if (task_.rotation) {
          turn(task_.rotation, first_position_ + i, state.query);
        }
        state.largest_score = kNoScore;
        state.weight_sum = 0;
      }
    }
  }

  void write_results() const {
    for (int64_t head = first_head_; head < end_head_; ++head) {
      for (int64_t i = 0; i < query_count_; ++i) {
        const State state = state_of(head, i);
        const Floats result = rows_.result.at(first_query_ + i, head);
        const float share = key_count_ > 0 ? 1 / state.weight_sum : 0;
        for (int64_t c = 0, size = size_; c < size; c += kLanes) {
          store(result + c, load(state.weighted_values + c) * share);
        }
      }
    }
  }

  void locate_block(int64_t first, int64_t count) {
    for (int64_t j = 0; j < count; ++j) {
      keys_[j] = task_.key(rows_, first + j).values.data;
      values_[j] = task_.value(rows_, first + j).values.data;
    }
    // Scores are computed for eight keys at once, so a few more must be readable.
    std::fill_n(keys_ + count, kLanes, keys_[count - 1]);
    key_head_stride_ = task_.key(rows_, first).head_stride;
    value_head_stride_ = task_.value(rows_, first).head_stride;
  }

  // The weights have pushed these rows out of the cache since the last step, and they lie too far apart for the
  // processor to foresee.
  void prefetch_head(int64_t kv_head, int64_t count) const {
    constexpr int64_t kFeaturesPerLine = Type == FloatType::bfloat16 ? 32 : 16;
    for (int64_t j = 0; j < count; ++j) {
      for (int64_t c = 0; c < size_; c += kFeaturesPerLine) {
        __builtin_prefetch((Floats(keys_[j], Type) + (kv_head * key_head_stride_ + c)).data);
        __builtin_prefetch((Floats(values_[j], Type) + (kv_head * value_head_stride_ + c)).data);
      }
    }
  }

  // The block is `count` keys from position `first` on.
  void attend_to_block(int64_t kv_head, int64_t first, int64_t count) const {
    for (int64_t i = 0; i < query_count_; ++i) {
      const int64_t position = first_position_ + i;
      const int64_t begin = std::max(task_.window.first_key(position), first);
      const int64_t seen = task_.window.end_key(position, first + count) - begin;
      for (int64_t head = kv_head * group_size_; head < (kv_head + 1) * group_size_ && seen > 0; ++head) {
        const State state = state_of(head, i);
        const Matrix& bias = task_.distance_bias;
        alignas(sizeof(Vec)) float weights[kKeysPerBlock];
        const float largest =
            compute_scores(state.query, keys_ + (begin - first), kv_head * key_head_stride_, seen,
                           bias ? bias[head] + (bias.columns / 2 + begin - position) : Floats(), weights);
        const Vec decay = scores_to_weights(weights, seen, largest, state);
        add_values(weights, values_ + (begin - first), kv_head * value_head_stride_, seen, decay,
                   state.weighted_values);
      }
    }
  }

  // Gives the largest. The last vector is filled up with kNoScore.
  float compute_scores(const float* query, void* const* keys, int64_t column, int64_t count, Floats bias,
                       float* scores) const {
    Vec largest = splat(kNoScore);
    for (int64_t j = 0; j < count; j += kLanes) {
      Vec products[kLanes] = {};
      for (int64_t c = 0; c < size_; c += kLanes) {
        const Vec features = load(query + c);
#pragma GCC unroll 8
        for (int key = 0; key < kLanes; ++key) {
          products[key] += features * load_at(keys[j + key], column + c);
        }
      }
      Vec score = sum_of_each(products);
      if (bias) {
        score += count - j >= kLanes ? load(bias + j) : load(bias + j, count - j);
      }
      score = first_lanes(score, count - j, kNoScore);
      store(scores + j, score);
      largest = max(largest, score);
    }
    return max_of(largest);
  }

  // Gives the factor by which the weights of the earlier blocks shrink.
  static Vec scores_to_weights(float* scores, int64_t count, float largest, const State& state) {
    const float shift = std::max(largest, state.largest_score);
    const Vec decay = state.weight_sum == 0 ? Vec{} : exp(splat(state.largest_score - shift));
    Vec sum{};
    for (int64_t j = 0; j < count; j += kLanes) {
      const Vec weight = exp(load(scores + j) - shift);
      store(scores + j, weight);
      sum += weight;
    }
    state.largest_score = shift;
    state.weight_sum = state.weight_sum * decay[0] + sum_of(sum);
    return decay;
  }

  // sums = decay * sums + weights * values, for as many features at once as fit in registers.
  template <int Vectors = 8>
  void add_values(const float* weights, void* const* values, int64_t column, int64_t count, Vec decay, float* sums,
                  int64_t c = 0) const {
    for (; c + Vectors * kLanes <= size_; c += Vectors * kLanes) {
      Vec totals[Vectors];
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) {
        totals[v] = load(sums + c + v * kLanes) * decay;
      }
      for (int64_t j = 0; j < count; ++j) {
#pragma GCC unroll 8
        for (int v = 0; v < Vectors; ++v) {
          totals[v] += weights[j] * load_at(values[j], column + c + v * kLanes);
        }
      }
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) {
        store(sums + c + v * kLanes, totals[v]);
      }
    }
    if constexpr (Vectors > 1) {
      if (c < size_) {
        add_values<Vectors / 2>(weights, values, column, count, decay, sums, c);
      }
    }
  }

  const AttentionTask& task_;
  const AttentionRows& rows_;
  Scratch& scratch_;
  int64_t size_;
  int64_t group_size_;

  int64_t first_query_ = 0;
  int64_t query_count_ = 0;
  int64_t key_count_ = 0;
  int64_t first_position_ = 0;
  int64_t first_head_ = 0;
  int64_t end_head_ = 0;
  float* states_ = nullptr;

  // Where head 0 of each key and value of the block lies.
  void* keys_[kKeysPerBlock + kLanes] = {};
  void* values_[kKeysPerBlock] = {};
  int64_t key_head_stride_ = 0;
  int64_t value_head_stride_ = 0;
};

// Kept from call to call, since a step of decoding is too short to allocate in.
Scratch& decoding_scratch() {
  thread_local Scratch scratch;
  return scratch;
}

template <FloatType Type>
void run_direct_workers(const AttentionTask& task, const AttentionRows& rows) {
  const HeadQueue queue(task.sequences, task.kv_heads, [&](int64_t sequence) {
    return suits_direct_kernel(task, sequence) ? task.queries_of(sequence) * (task.keys_of(sequence) + kLanes) : 0;
  });
  if (queue.total_cost() == 0) {
    return;
  }
  const int64_t grain = kFeaturesPerThread / (task.head_dim * task.group_size());
  parallel_for(queue.total_cost(), grain, [&](int64_t begin, int64_t end) {
    DirectWorker<Type> worker(task, rows, decoding_scratch());
    queue.for_each(begin, end, [&](int64_t sequence, int64_t first_head, int64_t end_head) {
      worker.attend(sequence, first_head, end_head);
    });
  });
}

}  // namespace

void attend_directly(const AttentionTask& task, const AttentionRows& rows) {
  if (!(task.cache ? task.cache.pages[0] : rows.k.values).is_float32()) {
    run_direct_workers<FloatType::bfloat16>(task, rows);
  } else {
    run_direct_workers<FloatType::float32>(task, rows);
  }
}

void append_to_cache(const AttentionTask& task, const AttentionRows& rows) {
  const int64_t size = task.head_dim;
  const int64_t* offsets = task.query_offsets;
  parallel_for(offsets[task.sequences], rows_per_task(task.kv_heads * size), [&](int64_t begin, int64_t end) {
    float* turned = decoding_scratch().reserve(round_up(size, kLanes));
    const auto copy = [size](Floats from, Floats to) {
      for_each_vector(size, [&](int64_t c, auto n) { store(to + c, load(from + c, n), n); });
    };
    int64_t sequence = std::upper_bound(offsets, offsets + task.sequences, begin) - offsets - 1;
    for (int64_t row = begin; row < end; ++row) {
      while (row >= offsets[sequence + 1]) {
        ++sequence;
      }
      const int64_t index = task.key_offsets[sequence + 1] - (offsets[sequence + 1] - row);
      const HeadRows key = task.key(rows, index);
      const HeadRows value = task.value(rows, index);
      for (int64_t head = 0; head < task.kv_heads; ++head) {
        Floats new_key = rows.k.at(row, head);
        if (task.rotation) {
          copy(new_key, turned);
          turn(task.rotation, index - task.key_offsets[sequence], turned);
          new_key = turned;
        }
        copy(new_key, key.at(0, head));
        copy(rows.v.at(row, head), value.at(0, head));
      }
    }
  });
}

}  // namespace rtrain::kernels
