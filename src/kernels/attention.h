#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/host_device.h"
#include "kernels/mask.h"
#include "kernels/matrix.h"
#include "kernels/rotation.h"

// What the attention kernels of every device are given. The caller owns all memory, the outputs included.
namespace rtrain::kernels {

// One of q, k and v within a projection that is laid out head by head.
struct HeadRows {
  Floats values;
  int64_t row_stride = 0;
  int64_t head_stride = 0;

  RTRAIN_HOST_DEVICE Floats at(int64_t row, int64_t head) const {
    return values + (row * row_stride + head * head_stride);
  }
};

// The inputs and the result of attention, or their gradients. k and v have the same type.
struct AttentionRows {
  HeadRows q, k, v, result;
};

// The keys that a query sees: those of its own chunk, `left` more before it and `right` more after it.
struct AttentionWindow {
  static constexpr int64_t kUnlimited = int64_t{1} << 40;

  int64_t left = kUnlimited;
  int64_t right = kUnlimited;
  int64_t chunk_size = 1;

  static AttentionWindow causal() { return {.right = 0}; }
  bool is_causal() const { return right == 0 && chunk_size == 1; }
  bool is_unlimited() const { return left == kUnlimited && right == kUnlimited; }

  RTRAIN_HOST_DEVICE int64_t first_key(int64_t position) const {
    return std::max<int64_t>(chunk_start(position) - left, 0);
  }
  RTRAIN_HOST_DEVICE int64_t end_key(int64_t position, int64_t keys) const {
    return std::min(chunk_start(position) + chunk_size + right, keys);
  }
  RTRAIN_HOST_DEVICE int64_t chunk_start(int64_t position) const {
    return chunk_size == 1 ? position : position - position % chunk_size;
  }
};

// The place of one frame in a KV cache: a page, and a row of that page.
struct Slot {
  int32_t page;
  int32_t row;
};

// Keys and values that lie scattered over the pages of a KV cache. A row holds each head's key and then its value.
struct PagedKeys {
  const Floats* pages = nullptr;
  // For each key of the task.
  const Slot* slots = nullptr;

  explicit operator bool() const { return pages != nullptr; }
};

// The queries of each sequence attend to its keys. Where positions matter, they are at those of the last keys.
struct AttentionTask {
  int64_t heads = 0;
  // Each serves heads / kv_heads adjacent heads of the queries.
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  float scale = 1;

  int64_t sequences = 0;
  // The first query or key of each sequence, and the end of the last.
  const int64_t* query_offsets = nullptr;
  const int64_t* key_offsets = nullptr;
  // If set, keys and values are read from here. These keys have been turned already.
  PagedKeys cache{};

  AttentionWindow window{};
  Rotation rotation{};
  // Has a row for each query and head, and a column for each key of its sequence.
  Mask mask{};
  // These may be null. See ops::Attention for their shapes.
  Matrix distance_bias{};
  Matrix position_table{};
  Matrix bias_u{};
  Matrix bias_v{};

  int64_t group_size() const { return heads / kv_heads; }
  int64_t queries_of(int64_t sequence) const { return query_offsets[sequence + 1] - query_offsets[sequence]; }
  int64_t keys_of(int64_t sequence) const { return key_offsets[sequence + 1] - key_offsets[sequence]; }

  // The heads of one key, or of its value, as a single row.
  HeadRows key(const AttentionRows& rows, int64_t index) const {
    return cache ? cached(index, 0) : row_of(rows.k, index);
  }
  HeadRows value(const AttentionRows& rows, int64_t index) const {
    return cache ? cached(index, head_dim) : row_of(rows.v, index);
  }

  HeadRows cached(int64_t index, int64_t column) const {
    const Slot slot = cache.slots[index];
    return {cache.pages[slot.page] + (slot.row * kv_heads * 2 * head_dim + column), 0, 2 * head_dim};
  }
  static HeadRows row_of(const HeadRows& all, int64_t index) { return {all.at(index, 0), 0, all.head_stride}; }
};

// Contiguous float32 in the shapes of the task's matrices of these names. Null where the task has none.
struct PositionGradients {
  float* distance_bias = nullptr;
  float* position_table = nullptr;
  float* bias_u = nullptr;
  float* bias_v = nullptr;
};

}  // namespace rtrain::kernels
