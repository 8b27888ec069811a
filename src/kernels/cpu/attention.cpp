#include "kernels/cpu/attention.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "kernels/cpu/attention_work.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/product.h"
#include "kernels/cpu/rotation.h"
#include "kernels/cpu/row_mask.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/softmax.h"

// The blocked kernel. One head of one sequence is copied to float32 rows of whole vectors. A block of its queries then
// meets all the keys that it sees, so memory is linear in the length and the backward pass needs nothing but the
// inputs.
namespace rtrain::kernels {
namespace {

constexpr int64_t kBlockRows = 24;

// Working memory for a matrix whose rows are whole vectors.
class Block {
 public:
  void resize(int64_t rows, int64_t columns) {
    stride_ = round_up(columns, kWideLanes);
    data_ = scratch_.reserve(rows * stride_);
  }
  void clear(int64_t rows) const { std::fill_n(data_, rows * stride_, 0.0F); }

  float* operator[](int64_t row) const { return data_ + row * stride_; }
  int64_t stride() const { return stride_; }
  Factor factor() const { return {data_, stride_}; }
  Strips strips(int64_t first_row = 0) const { return {(*this)[first_row], stride_}; }
  // Some rows as the result of a product; the columns are rounded up.
  Product result(int64_t rows, int64_t columns, int64_t depth, int64_t first_row = 0) const {
    return {rows, round_up(columns, kLanes), depth, (*this)[first_row], stride_};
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

// The position table of one head in both orders, for the forward and the backward product.
struct HeadPositions {
  Block by_distance;
  Block by_feature;
};

std::vector<HeadPositions> split_position_table(const AttentionTask& task) {
  const Matrix& table = task.position_table;
  const int64_t size = task.head_dim;
  std::vector<HeadPositions> heads(table.columns / size);
  for (int64_t head = 0; head < std::ssize(heads); ++head) {
    Block& by_distance = heads[head].by_distance;
    Block& by_feature = heads[head].by_feature;
    by_distance.resize(table.rows, size);
    // A range of distances may start at any column, and is read in whole vectors.
    by_feature.resize(size, table.rows + kLanes);
    for (int64_t row = 0; row < table.rows; ++row) {
      for_each_vector(size,
                      [&](int64_t i, auto n) { store(by_distance[row] + i, load(table[row] + (head * size + i), n)); });
      for (int64_t i = 0; i < size; ++i) {
        by_feature[i][row] = by_distance[row][i];
      }
    }
  }
  return heads;
}

// Each thread sums the gradients of the positions in one array of its own. This is where each starts in it.
struct PositionSums {
  explicit PositionSums(const AttentionTask& task)
      : position_table(task.distance_bias.rows * task.distance_bias.columns),
        bias_u(position_table + task.position_table.rows * task.position_table.columns),
        bias_v(bias_u + (task.position_table ? task.heads * task.head_dim : 0)),
        end(bias_v + (bias_v - bias_u)) {}

  int64_t distance_bias = 0;
  int64_t position_table;
  int64_t bias_u;
  int64_t bias_v;
  int64_t end;
};

// Attention for one head at a time, with the working memory of one thread.
template <typename Lanes>
class HeadWorker {
 public:
  HeadWorker(const AttentionTask& task, const std::vector<HeadPositions>& positions, const AttentionRows& rows)
      : task_(task), positions_(positions), rows_(rows), size_(task.head_dim), scale_(task.scale) {
    for (Block* block : {&queries_, &position_queries_, &outputs_, &query_gradients_, &position_query_gradients_}) {
      block->resize(kBlockRows, size_);
    }
  }

  void forward(int64_t sequence, int64_t first_head, int64_t end_head) {
    for (int64_t head = first_head; head < end_head; ++head) {
      if (head == first_head || head % task_.group_size() == 0) {
        read_keys(sequence, head / task_.group_size());
      }
      for (start_head(head); next_block();) {
        forward_block();
      }
    }
  }

  // All heads that share `kv_head`, since they add to the same gradients. `sums` is laid out as PositionSums says.
  void backward(int64_t sequence, int64_t kv_head, const AttentionRows& gradients, float* sums) {
    read_keys(sequence, kv_head);
    values_transposed_ = packed_values_.pack_transposed(values_, key_count_, size_);
    for (Block* block : {&key_gradients_, &value_gradients_}) {
      block->resize(key_count_, size_);
      block->clear(key_count_);
    }
    score_gradients_.resize(kBlockRows, key_count_);
    for (int64_t head = kv_head * task_.group_size(); head < (kv_head + 1) * task_.group_size(); ++head) {
      for (start_head(head); next_block();) {
        backward_block(gradients, sums);
      }
    }
    turn_rows(key_gradients_, key_count_, 0, -1);
    for (int64_t j = 0; j < key_count_; ++j) {
      write(key_gradients_[j], gradients.k.at(first_key_ + j, kv_head));
      write(value_gradients_[j], gradients.v.at(first_key_ + j, kv_head));
    }
  }

 private:
  using V = typename Lanes::Vector;
  static constexpr Lanes kWhole{};

  // These two copy one head of one row.
  void read(Floats from, float* to, float factor = 1) const {
    for_each_vector(size_, [&](int64_t c, auto n) { store(to + c, load(from + c, n) * factor); }, kWhole);
  }
  void write(const float* from, Floats to, float factor = 1) const {
    for_each_vector(size_, [&](int64_t c, auto n) { store(to + c, load(from + c, kWhole) * factor, n); }, kWhole);
  }

  void turn_rows(const Block& block, int64_t count, int64_t first_position, float direction = 1) const {
    for (int64_t i = 0; i < count && task_.rotation; ++i) {
      turn(task_.rotation, first_position + i, block[i], direction);
    }
  }

  // Of query i of the block.
  int64_t row_of(int64_t i) const { return first_query_ + first_ + i; }
  int64_t position_of(int64_t i) const { return key_count_ - query_count_ + first_ + i; }
  RowMask mask_of(int64_t i) const { return {task_.mask, row_of(i) * task_.heads + head_}; }
  // Where the distance bias has the entry for that query and the block's first key.
  int64_t bias_column(int64_t i) const { return task_.distance_bias.columns / 2 + first_seen_ - position_of(i); }

  // The block's distances run from that of its last query to its first key, up to that of its first to its last.
  int64_t first_distance() const { return task_.position_table.rows / 2 + first_seen_ - position_of(count_ - 1); }
  int64_t distances() const { return seen_ + count_ - 1; }
  // Row i of by_distance_, from the block's first key on.
  float* by_key(int64_t i) const { return by_distance_[i] + (count_ - 1 - i); }
  int64_t table_head() const { return head_ % std::ssize(positions_); }

  void read_keys(int64_t sequence, int64_t kv_head) {
    first_query_ = task_.query_offsets[sequence];
    query_count_ = task_.queries_of(sequence);
    first_key_ = task_.key_offsets[sequence];
    key_count_ = task_.keys_of(sequence);

    keys_.resize(key_count_, size_);
    values_.resize(key_count_, size_);
    weights_.resize(kBlockRows, key_count_);
    for (int64_t j = 0; j < key_count_; ++j) {
      read(task_.key(rows_, first_key_ + j).at(0, kv_head), keys_[j]);
      read(task_.value(rows_, first_key_ + j).at(0, kv_head), values_[j]);
    }
    if (!task_.cache) {
      turn_rows(keys_, key_count_, 0);
    }
    keys_transposed_ = packed_keys_.pack_transposed(keys_, key_count_, size_);
  }

  void start_head(int64_t head) {
    head_ = head;
    first_ = count_ = 0;
  }

  bool next_block() {
    first_ += count_;
    count_ = std::min(kBlockRows, query_count_ - first_);
    // The packed keys can be entered only at the start of a strip.
    first_seen_ = task_.window.first_key(position_of(0)) / kWidestStrip * kWidestStrip;
    seen_ = task_.window.end_key(position_of(count_ - 1), key_count_) - first_seen_;
    return count_ > 0;
  }

  void forward_block() {
    compute_weights();
    for (int64_t i = 0; i < count_ && !task_.mask.is_identity(); ++i) {
      const RowMask factors = mask_of(i);
      float* weights = weights_[i];
      for (int64_t j = 0, seen = seen_, first = first_seen_; j < seen; j += kWhole) {
        store(weights + j, load(weights + j, kWhole) * factors.at(first + j, kWhole));
      }
    }
    multiply_small(weights_.factor(), values_.strips(first_seen_), outputs_.result(count_, size_, seen_));
    for (int64_t i = 0; i < count_; ++i) {
      write(outputs_[i], rows_.result.at(row_of(i), head_));
    }
  }

  void backward_block(const AttentionRows& gradients, float* sums) {
    compute_weights();
    for (int64_t i = 0; i < count_; ++i) {
      read(gradients.result.at(row_of(i), head_), outputs_[i]);
    }
    multiply_small(outputs_.factor(), values_transposed_.from(first_seen_),
                   score_gradients_.result(count_, seen_, size_));
    for (int64_t i = 0; i < count_; ++i) {
      softmax_backward(i);
    }
    multiply_small(weights_.factor().transposed(), outputs_.strips(),
                   value_gradients_.result(seen_, size_, count_, first_seen_).added());
    multiply_small(score_gradients_.factor().transposed(), queries_.strips(),
                   key_gradients_.result(seen_, size_, count_, first_seen_).added());
    multiply_small(score_gradients_.factor(), keys_.strips(first_seen_), query_gradients_.result(count_, size_, seen_));
    if (task_.distance_bias) {
      distance_bias_backward(sums);
    }
    if (task_.position_table) {
      position_table_backward(sums);
    }
    turn_rows(query_gradients_, count_, position_of(0), -1);
    for (int64_t i = 0; i < count_; ++i) {
      write(query_gradients_[i], gradients.q.at(row_of(i), head_), scale_);
    }
  }

  // to = queries_ + bias, with the bias scaled as the queries are.
  void add_query_bias(Matrix bias, const Block& to) const {
    for_each_vector(
        size_,
        [&](int64_t c, auto n) {
          const V shift = bias ? load(bias[head_] + c, n) * scale_ : V{};
          for (int64_t i = 0; i < count_; ++i) {
            store(to[i] + c, load(queries_[i] + c, kWhole) + shift);
          }
        },
        kWhole);
  }

  void compute_weights() {
    for (int64_t i = 0; i < count_; ++i) {
      read(rows_.q.at(row_of(i), head_), queries_[i], scale_);
    }
    turn_rows(queries_, count_, position_of(0));
    Product scores = weights_.result(count_, seen_, size_);
    if (task_.position_table) {
      add_query_bias(task_.bias_v, position_queries_);
      add_query_bias(task_.bias_u, queries_);
      const Block& table = positions_[table_head()].by_feature;
      by_distance_.resize(kBlockRows, distances() + kLanes);
      multiply_small(position_queries_.factor(), {table[0] + first_distance(), table.stride()},
                     by_distance_.result(count_, distances(), size_));
      // With a stride that is one shorter, each row starts one distance earlier than the row before it.
      scores.start = by_key(0);
      scores.start_stride = by_distance_.stride() - 1;
    }
    multiply_small(queries_.factor(), keys_transposed_.from(first_seen_), scores);
    for (int64_t i = 0; i < count_ && seen_ > 0; ++i) {
      float* row = weights_[i];
      if (task_.distance_bias) {
        const Floats bias = task_.distance_bias[head_] + bias_column(i);
        for_each_vector(
            seen_, [&](int64_t j, auto n) { store(row + j, load(row + j, kWhole) + load(bias + j, n)); }, kWhole);
      }
      std::fill_n(row, task_.window.first_key(position_of(i)) - first_seen_, -std::numeric_limits<float>::infinity());
      softmax(row, task_.window.end_key(position_of(i), key_count_) - first_seen_, scores.columns, kWhole);
    }
  }

  // From the gradient of the weights after dropout to that of the scores. It also applies dropout to the weights.
  void softmax_backward(int64_t i) const {
    const RowMask factors = mask_of(i);
    const int64_t first = first_seen_;
    const int64_t seen = seen_;
    float* weights = weights_[i];
    float* gradients = score_gradients_[i];
    V sum{};
    for_each_vector(
        seen,
        [&](int64_t j, auto n) {
          const V gradient = first_lanes(load(gradients + j, kWhole) * factors.at(first + j, kWhole), n);
          store(gradients + j, gradient);
          sum += gradient * load(weights + j, kWhole);
        },
        kWhole);
    const float mean = sum_of(sum);
    for (int64_t j = 0; j < seen; j += kWhole) {
      const V weight = load(weights + j, kWhole);
      store(gradients + j, weight * (load(gradients + j, kWhole) - mean));
      store(weights + j, weight * factors.at(first + j, kWhole));
    }
  }

  void distance_bias_backward(float* sums) const {
    float* of_head = sums + PositionSums(task_).distance_bias + head_ * task_.distance_bias.columns;
    for (int64_t i = 0; i < count_; ++i) {
      float* to = of_head + bias_column(i);
      const float* from = score_gradients_[i];
      for_each_vector(
          seen_,
          [&](int64_t j, auto n) { store(to + j, load(to + j, kWhole) + first_lanes(load(from + j, kWhole), n)); },
          kWhole);
    }
  }

  void position_table_backward(float* sums) {
    by_distance_.clear(count_);
    for (int64_t i = 0; i < count_; ++i) {
      std::copy_n(score_gradients_[i], seen_, by_key(i));
    }
    const Block& table = positions_[table_head()].by_distance;
    multiply_small(by_distance_.factor(), table.strips(first_distance()),
                   position_query_gradients_.result(count_, size_, distances()));
    const PositionSums starts(task_);
    const int64_t width = task_.position_table.columns;
    float* table_gradient = sums + starts.position_table + first_distance() * width + table_head() * size_;
    multiply_small(by_distance_.factor().transposed(), position_queries_.strips(),
                   Product{distances(), size_, count_, table_gradient, width}.added());

    float* u_gradient = sums + starts.bias_u + head_ * size_;
    float* v_gradient = sums + starts.bias_v + head_ * size_;
    for_each_vector(
        size_,
        [&](int64_t c, auto n) {
          V u_sum{};
          V v_sum{};
          for (int64_t i = 0; i < count_; ++i) {
            const V from_content = load(query_gradients_[i] + c, kWhole);
            const V from_position = load(position_query_gradients_[i] + c, kWhole);
            store(query_gradients_[i] + c, from_content + from_position);
            u_sum += from_content;
            v_sum += from_position;
          }
          store(u_gradient + c, load(u_gradient + c, n) + u_sum * scale_, n);
          store(v_gradient + c, load(v_gradient + c, n) + v_sum * scale_, n);
        },
        kWhole);
  }

  const AttentionTask& task_;
  const std::vector<HeadPositions>& positions_;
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
  Strips values_transposed_{};

  // The block is `count_` queries from `first_` on. They see no more than `seen_` keys from `first_seen_` on.
  int64_t first_ = 0;
  int64_t count_ = 0;
  int64_t first_seen_ = 0;
  int64_t seen_ = 0;
  Block queries_, position_queries_, by_distance_, weights_, outputs_;
  Block score_gradients_, query_gradients_, position_query_gradients_;
};

int64_t cost_of_head(const AttentionTask& task, int64_t sequence) {
  return (task.queries_of(sequence) + kLanes) * (task.keys_of(sequence) + kLanes);
}

int64_t cost_per_thread(const AttentionTask& task) { return rows_per_task(task.head_dim / kLanes); }

}  // namespace

void attend(const AttentionTask& task, const AttentionRows& rows) {
  attend_directly(task, rows);
  const HeadQueue queue(task.sequences, task.heads, [&](int64_t sequence) {
    return task.queries_of(sequence) == 0 || suits_direct_kernel(task, sequence) ? 0 : cost_of_head(task, sequence);
  });
  if (queue.total_cost() == 0) {
    return;
  }
  const std::vector<HeadPositions> positions = split_position_table(task);
  parallel_for(queue.total_cost(), cost_per_thread(task), [&]<typename Lanes>(int64_t begin, int64_t end, Lanes) {
    HeadWorker<Lanes> worker(task, positions, rows);
    queue.for_each(begin, end, [&](int64_t sequence, int64_t first_head, int64_t end_head) {
      worker.forward(sequence, first_head, end_head);
    });
  });
}

void run(const CachedAttentionTask& task) {
  if (task.rows.k.values) {
    append_to_cache(task.attention, task.rows);
  }
  if (task.rows.result.values) {
    attend(task.attention, task.rows);
  }
}

void attend_backward(const AttentionTask& task, const AttentionRows& rows, const AttentionRows& gradients,
                     const PositionGradients& position_gradients) {
  const HeadQueue queue(task.sequences, task.kv_heads,
                        [&](int64_t sequence) { return task.group_size() * cost_of_head(task, sequence); });
  const std::vector<HeadPositions> positions = split_position_table(task);
  const PositionSums starts(task);
  const std::vector<float> totals =
      parallel_sums(queue.total_cost(), cost_per_thread(task), starts.end,
                    [&]<typename Lanes>(int64_t begin, int64_t end, float* sums, Lanes) {
                      HeadWorker<Lanes> worker(task, positions, rows);
                      queue.for_each(begin, end, [&](int64_t sequence, int64_t first_head, int64_t end_head) {
                        for (int64_t kv_head = first_head; kv_head < end_head; ++kv_head) {
                          worker.backward(sequence, kv_head, gradients, sums);
                        }
                      });
                    });

  const auto hand_over = [&](int64_t begin, int64_t end, float* to) {
    if (to != nullptr) {
      std::copy(totals.begin() + begin, totals.begin() + end, to);
    }
  };
  hand_over(starts.distance_bias, starts.position_table, position_gradients.distance_bias);
  hand_over(starts.position_table, starts.bias_u, position_gradients.position_table);
  hand_over(starts.bias_u, starts.bias_v, position_gradients.bias_u);
  hand_over(starts.bias_v, starts.end, position_gradients.bias_v);
}

}  // namespace rtrain::kernels
