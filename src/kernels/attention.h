#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "kernels/head_rows.h"
#include "kernels/host_device.h"
#include "kernels/mask.h"
#include "kernels/matrix.h"
#include "kernels/rotation.h"

// What the attention kernels of every device are given. The caller owns all memory, the outputs included.
namespace rtrain::kernels {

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
  RTRAIN_HOST_DEVICE int64_t queries_of(int64_t sequence) const {
    return query_offsets[sequence + 1] - query_offsets[sequence];
  }
  RTRAIN_HOST_DEVICE int64_t keys_of(int64_t sequence) const {
    return key_offsets[sequence + 1] - key_offsets[sequence];
  }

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

// Attention over a cache, without dropout and without a position table. If `rows` has keys and values, they belong to
// the queries: they are turned, and stored in the last slots of each sequence. A null result asks for only that.
struct CachedAttentionTask {
  static constexpr std::string_view kName = "cached attention";
  // Pages double in size, so their number stays far below this.
  static constexpr int kMostPages = 32;
  static constexpr int64_t kLargestCudaHead = 1024;

  // The list of pages is on the host for every device.
  AttentionTask attention;
  AttentionRows rows;

  // The CPU does without the rest.
  int64_t pages = 0;
  int64_t queries = 0;
  const int64_t* sequence_of_query = nullptr;
  int64_t most_keys = 0;
};

// Contiguous float32 in the shapes of the task's matrices of these names. Null where the task has none.
struct PositionGradients {
  float* distance_bias = nullptr;
  float* position_table = nullptr;
  float* bias_u = nullptr;
  float* bias_v = nullptr;
};

}  // namespace rtrain::kernels
