#include "kernels/cpu/attention.h"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/product.h"
#include "kernels/cpu/rotation.h"
#include "kernels/cpu/row_mask.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/softmax.h"

// One head of one sequence is copied to float32 rows of whole vectors. A block of its queries then meets all the keys
// that it sees, so memory is linear in the length and the backward pass needs nothing but the inputs.
namespace rtrain::kernels {
namespace {

constexpr int64_t kBlockRows = 24;

// Working memory for a matrix whose rows are whole vectors.
class Block {
 public:
  void resize(int64_t rows, int64_t columns) {
    stride_ = round_up(columns, kLanes);
    data_ = scratch_.reserve(rows * stride_);
  }
  void clear(int64_t rows) const { std::fill_n(data_, rows * stride_, 0.0F); }

  float* operator[](int64_t row) const { return data_ + row * stride_; }
  int64_t stride() const { return stride_; }
  Factor factor() const { return {data_, stride_}; }
  Strips strips(int64_t first_row = 0) const { return {(*this)[first_row], stride_}; }
  // The first rows and columns as the result of a product; the columns are rounded up.
  Product result(int64_t rows, int64_t columns, int64_t depth) const {
    return {rows, round_up(columns, kLanes), depth, data_, stride_};
  }

  Strips pack_transposed(const Block& source, int64_t rows, int64_t columns) {
    resize(columns, round_up(rows, kWidestStrip));
    return pack(source.factor().transposed(), columns, rows, data_);
  }

 private:
  Scratch scratch_;
  float* data_ = nullptr;
  int64_t stride_ = 0;
};

int64_t longest(std::span<const int64_t> offsets) {
  int64_t length = 0;
  for (size_t i = 1; i < offsets.size(); ++i) {
    length = std::max(length, offsets[i] - offsets[i - 1]);
  }
  return length;
}

// The position table of one head, by distance and by feature.
struct HeadPositions {
  Block by_distance;
  Block by_feature;
};

// What the threads share.
struct Tables {
  explicit Tables(const AttentionTask& task)
      : rotation(0, task.rotary ? longest(task.key_offsets) : 0, task.head_size),
        positions(task.positions.columns / task.head_size) {
    const int64_t size = task.head_size;
    for (int64_t head = 0; head < std::ssize(positions); ++head) {
      auto& [by_distance, by_feature] = positions[head];
      by_distance.resize(task.positions.rows, size);
      // A window of distances may start at any column, and is read in whole vectors.
      by_feature.resize(size, task.positions.rows + kLanes);
      for (int64_t row = 0; row < task.positions.rows; ++row) {
        for_each_vector(size, [&](int64_t i, auto n) {
          store(by_distance[row] + i, load(task.positions[row] + (head * size + i), n));
        });
        for (int64_t i = 0; i < size; ++i) {
          by_feature[i][row] = by_distance[row][i];
        }
      }
    }
  }

  Rotation rotation;
  std::vector<HeadPositions> positions;
};

// Attention for one head at a time, with the working memory of one thread.
class HeadWorker {
 public:
  HeadWorker(const AttentionTask& task, const Tables& tables, const AttentionRows& rows)
      : task_(task),
        tables_(tables),
        rows_(rows),
        size_(task.head_size),
        scale_(1 / std::sqrt(static_cast<float>(size_))) {
    for (Block* block : {&queries_, &position_queries_, &outputs_, &query_gradients_, &position_query_gradients_}) {
      block->resize(kBlockRows, size_);
    }
  }

  void forward(int64_t sequence, int64_t head) {
    start_head(sequence, head);
    while (next_block()) {
      compute_weights();
      for (int64_t i = 0; i < count_ && !task_.mask.is_identity(); ++i) {
        const RowMask factors = mask_of(i);
        for (int64_t j = 0; j < seen_; j += kLanes) {
          store(weights_[i] + j, load(weights_[i] + j) * factors.at(j));
        }
      }
      multiply_small(weights_.factor(), values_.strips(), outputs_.result(count_, size_, seen_));
      write(outputs_, count_, rows_.result, first_query_ + first_, as_is);
    }
  }

  // `sums` takes the gradients of the position table and the biases.
  void backward(int64_t sequence, int64_t head, const AttentionRows& gradients, float* sums) {
    start_head(sequence, head);
    const Strips values_transposed = packed_values_.pack_transposed(values_, key_count_, size_);
    for (Block* block : {&key_gradients_, &value_gradients_}) {
      block->resize(key_count_, size_);
      block->clear(key_count_);
    }
    score_gradients_.resize(kBlockRows, key_count_);
    while (next_block()) {
      compute_weights();
      read(gradients.result, first_query_ + first_, count_, outputs_, as_is);
      multiply_small(outputs_.factor(), values_transposed, score_gradients_.result(count_, seen_, size_));
      for (int64_t i = 0; i < count_; ++i) {
        softmax_backward(i);
      }
      multiply_small(weights_.factor().transposed(), outputs_.strips(),
                     value_gradients_.result(seen_, size_, count_).added());
      multiply_small(score_gradients_.factor().transposed(), queries_.strips(),
                     key_gradients_.result(seen_, size_, count_).added());
      multiply_small(score_gradients_.factor(), keys_.strips(), query_gradients_.result(count_, size_, seen_));
      if (task_.positions) {
        positions_backward(sums);
      }
      write(query_gradients_, count_, gradients.q, first_query_ + first_,
            [&](Vec x, int64_t i, int64_t column) { return turned(x, first_ + i, column, -1) * scale_; });
    }
    write(key_gradients_, key_count_, gradients.k, first_key_,
          [&](Vec x, int64_t j, int64_t column) { return turned(x, j, column, -1); });
    write(value_gradients_, key_count_, gradients.v, first_key_, as_is);
  }

 private:
  static constexpr auto as_is = [](Vec x, int64_t, int64_t) { return x; };

  // These copy `count` rows of this head through change(vector, row of the block, column).
  template <typename Change>
  void read(HeadRows from, int64_t first, int64_t count, const Block& to, const Change& change) const {
    for (int64_t i = 0; i < count; ++i) {
      const Floats in = from.at(first + i, head_);
      float* out = to[i];
      for_each_vector(size_, [&](int64_t c, auto n) { store(out + c, change(load(in + c, n), i, c)); });
    }
  }

  template <typename Change>
  void write(const Block& from, int64_t count, HeadRows to, int64_t first, const Change& change) const {
    for (int64_t i = 0; i < count; ++i) {
      const float* in = from[i];
      const Floats out = to.at(first + i, head_);
      for_each_vector(size_, [&](int64_t c, auto n) { store(out + c, change(load(in + c), i, c), n); });
    }
  }

  Vec turned(Vec x, int64_t position, int64_t column, float direction = 1) const {
    return task_.rotary ? tables_.rotation.turn(x, position, column, direction) : x;
  }

  RowMask mask_of(int64_t i) const { return {task_.mask, (first_query_ + first_ + i) * task_.heads + head_}; }
  int64_t keys_seen_by(int64_t i) const { return task_.causal ? first_ + i + 1 : key_count_; }

  // The block's distances run from that of its last query to the first key, up to that of its first to the last.
  int64_t first_distance() const { return task_.positions.rows / 2 - (first_ + count_ - 1); }
  int64_t distances() const { return seen_ + count_ - 1; }
  // Row i of by_distance_, from its first key on.
  float* by_key(int64_t i) const { return by_distance_[i] + (count_ - 1 - i); }
  int64_t table_head() const { return head_ % std::ssize(tables_.positions); }

  void start_head(int64_t sequence, int64_t head) {
    head_ = head;
    first_query_ = task_.query_offsets[sequence];
    query_count_ = task_.query_offsets[sequence + 1] - first_query_;
    first_key_ = task_.key_offsets[sequence];
    key_count_ = task_.key_offsets[sequence + 1] - first_key_;
    first_ = count_ = 0;

    keys_.resize(key_count_, size_);
    values_.resize(key_count_, size_);
    weights_.resize(kBlockRows, key_count_);
    read(rows_.k, first_key_, key_count_, keys_,
         [&](Vec x, int64_t j, int64_t column) { return turned(x, j, column); });
    read(rows_.v, first_key_, key_count_, values_, as_is);
    keys_transposed_ = packed_keys_.pack_transposed(keys_, key_count_, size_);
  }

  bool next_block() {
    first_ += count_;
    count_ = std::min(kBlockRows, query_count_ - first_);
    seen_ = keys_seen_by(count_ - 1);
    return count_ > 0;
  }

  // to = queries_ + bias, scaled alike.
  void add_bias(Matrix bias, const Block& to) const {
    for_each_vector(size_, [&](int64_t c, auto n) {
      const Vec shift = bias ? load(bias[head_] + c, n) * scale_ : Vec{};
      for (int64_t i = 0; i < count_; ++i) {
        store(to[i] + c, load(queries_[i] + c) + shift);
      }
    });
  }

  void compute_weights() {
    read(rows_.q, first_query_ + first_, count_, queries_,
         [&](Vec x, int64_t i, int64_t column) { return turned(x, first_ + i, column) * scale_; });
    Product scores = weights_.result(count_, seen_, size_);
    if (task_.positions) {
      add_bias(task_.bias_v, position_queries_);
      add_bias(task_.bias_u, queries_);
      const Block& table = tables_.positions[table_head()].by_feature;
      by_distance_.resize(kBlockRows, distances() + kLanes);
      multiply_small(position_queries_.factor(), {table[0] + first_distance(), table.stride()},
                     by_distance_.result(count_, distances(), size_));
      scores.start = by_key(0);
      scores.start_stride = by_distance_.stride() - 1;
    }
    multiply_small(queries_.factor(), keys_transposed_, scores);
    for (int64_t i = 0; i < count_ && seen_ > 0; ++i) {
      softmax(weights_[i], keys_seen_by(i), scores.columns);
    }
  }

  // From the gradient of the dropped weights to that of the scores. It also drops the weights.
  void softmax_backward(int64_t i) const {
    const RowMask factors = mask_of(i);
    float* weights = weights_[i];
    float* gradients = score_gradients_[i];
    Vec sum{};
    for_each_vector(seen_, [&](int64_t j, auto n) {
      const Vec gradient = first_lanes(load(gradients + j) * factors.at(j), n);
      store(gradients + j, gradient);
      sum += gradient * load(weights + j);
    });
    const float mean = sum_of(sum);
    for (int64_t j = 0; j < seen_; j += kLanes) {
      const Vec weight = load(weights + j);
      store(gradients + j, weight * (load(gradients + j) - mean));
      store(weights + j, weight * factors.at(j));
    }
  }

  void positions_backward(float* sums) {
    by_distance_.clear(count_);
    for (int64_t i = 0; i < count_; ++i) {
      std::copy_n(score_gradients_[i], seen_, by_key(i));
    }
    const Block& table = tables_.positions[table_head()].by_distance;
    multiply_small(by_distance_.factor(), table.strips(first_distance()),
                   position_query_gradients_.result(count_, size_, distances()));
    const int64_t width = task_.positions.columns;
    const Product table_gradient{distances(), size_, count_, sums + first_distance() * width + table_head() * size_,
                                 width};
    multiply_small(by_distance_.factor().transposed(), position_queries_.strips(), table_gradient.added());

    float* u_gradient = sums + task_.positions.rows * width + head_ * size_;
    float* v_gradient = u_gradient + task_.heads * size_;
    for_each_vector(size_, [&](int64_t c, auto n) {
      Vec u_sum{};
      Vec v_sum{};
      for (int64_t i = 0; i < count_; ++i) {
        const Vec from_content = load(query_gradients_[i] + c);
        const Vec from_position = load(position_query_gradients_[i] + c);
        store(query_gradients_[i] + c, from_content + from_position);
        u_sum += from_content;
        v_sum += from_position;
      }
      store(u_gradient + c, load(u_gradient + c, n) + u_sum * scale_, n);
      store(v_gradient + c, load(v_gradient + c, n) + v_sum * scale_, n);
    });
  }

  const AttentionTask& task_;
  const Tables& tables_;
  const AttentionRows& rows_;
  int64_t size_;
  float scale_;

  int64_t head_ = 0;
  int64_t first_query_ = 0;
  int64_t query_count_ = 0;
  int64_t first_key_ = 0;
  int64_t key_count_ = 0;
  Block keys_, values_, packed_keys_, packed_values_, key_gradients_, value_gradients_;
  Strips keys_transposed_{};

  // The block is `count_` queries from position `first_` on, which see no more than the first `seen_` keys.
  int64_t first_ = 0;
  int64_t count_ = 0;
  int64_t seen_ = 0;
  Block queries_, position_queries_, by_distance_, weights_, outputs_;
  Block score_gradients_, query_gradients_, position_query_gradients_;
};

// Calls body(worker, sequence, head, sums) for all heads, shared between the threads by their estimated cost.
template <typename Body>
std::vector<float> for_each_head(const AttentionTask& task, const AttentionRows& rows, int64_t width,
                                 const Body& body) {
  std::vector<int64_t> cost_before = {0};
  for (size_t i = 1; i < task.query_offsets.size(); ++i) {
    const int64_t queries = task.query_offsets[i] - task.query_offsets[i - 1];
    const int64_t keys = task.key_offsets[i] - task.key_offsets[i - 1];
    for (int64_t head = 0; head < task.heads; ++head) {
      cost_before.push_back(cost_before.back() + (queries + kLanes) * (keys + kLanes));
    }
  }
  const auto item_at = [&](int64_t cost) { return std::ranges::lower_bound(cost_before, cost) - cost_before.begin(); };
  const Tables tables(task);
  return parallel_sums(cost_before.back(), rows_per_task(task.head_size / kLanes), width,
                       [&](int64_t begin, int64_t end, float* sums) {
                         HeadWorker worker(task, tables, rows);
                         for (int64_t item = item_at(begin), last = item_at(end); item < last; ++item) {
                           body(worker, item / task.heads, item % task.heads, sums);
                         }
                       });
}

}  // namespace

void attend(const AttentionTask& task, const AttentionRows& rows) {
  for_each_head(task, rows, 0,
                [](HeadWorker& worker, int64_t sequence, int64_t head, float*) { worker.forward(sequence, head); });
}

std::vector<float> attend_backward(const AttentionTask& task, const AttentionRows& rows,
                                   const AttentionRows& gradients) {
  const int64_t width =
      task.positions ? task.positions.rows * task.positions.columns + 2 * task.heads * task.head_size : 0;
  return for_each_head(task, rows, width, [&](HeadWorker& worker, int64_t sequence, int64_t head, float* sums) {
    worker.backward(sequence, head, gradients, sums);
  });
}

}  // namespace rtrain::kernels
