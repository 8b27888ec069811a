#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "kernels/attention.h"
#include "ops/layout.h"

// The bookkeeping of a KV cache, which all layers of a decoder share. The keys and values are in ops/kv_cache.h.
namespace rtrain::ops {

using kernels::Slot;

// Which slots the queries of one step attend to. Sequences without a query are left out, so they cost nothing.
class CacheLookup {
 public:
  // For a cache that is a single page with the rows of `memory`. Its sequence i gets query_counts[i] queries.
  static CacheLookup of_memory(const Layout& memory, const Lengths& query_counts);

  LayoutPtr queries;
  LayoutPtr keys;
  // For each row of `keys`.
  std::vector<Slot> slots;
  // For self-attention: the rows of each page, and the position of each query as int64 on the device.
  std::vector<int64_t> page_sizes;
  at::Tensor positions;

  // For the kernel of a GPU, and sent there in one piece. Null on the CPU.
  struct OnDevice {
    at::Tensor table;
    const int64_t* query_offsets = nullptr;
    const int64_t* key_offsets = nullptr;
    const int64_t* sequence_of_query = nullptr;
    const Slot* slots = nullptr;
  };
  OnDevice on_device;
  // For cross-attention on a GPU with so many queries that packed attention is faster: the queries and the keys of all
  // sequences of the memory. Otherwise null.
  LayoutPtr all_queries;
  LayoutPtr all_keys;

  // A GPU takes more queries of one sequence than this by packed attention, where their keys lie side by side.
  static constexpr int64_t kManyQueries = 32;

  // For the plain path: row rows[i] of a page belongs to row places[i] of the keys or of the queries.
  struct PageIndex {
    size_t page;
    at::Tensor rows;
    at::Tensor places;
  };
  // Made on the first call, for the pages that hold any key, or any query's own key.
  const std::vector<PageIndex>& key_indices() const;
  const std::vector<PageIndex>& query_indices() const;

 private:
  friend class CacheSlots;

  // Sets `positions` and `on_device`.
  void send(std::vector<int64_t> query_positions);

  mutable std::vector<PageIndex> key_indices_;
  mutable std::vector<PageIndex> query_indices_;
};

// Gives each label of a search a slot, and lists the slots of each hypothesis. Hypotheses share the slots of their
// common ancestors, and a slot is used again once no hypothesis descends from it.
class CacheSlots {
 public:
  // They start empty.
  explicit CacheSlots(int64_t hypotheses) : ancestors_(hypotheses) {}

  // Hypothesis i becomes the former hypothesis parents[i].
  void select(const std::vector<int64_t>& parents);
  // Appends a slot to hypothesis i for each row of sequence i.
  CacheLookup extend(const LayoutPtr& labels);

 private:
  int32_t& users_of(Slot slot) { return users_[slot.page][slot.row]; }
  void reserve(int64_t count);
  void release(const std::vector<Slot>& ancestors);

  // For each hypothesis, the slots of its labels from the first on.
  std::vector<std::vector<Slot>> ancestors_;
  // By page and row: how many hypotheses end at a slot, plus how many slots directly follow it.
  std::vector<std::vector<int32_t>> users_;
  // Taken from the back.
  std::vector<Slot> free_;
  // The lists of hypotheses that have died, kept for their memory.
  std::vector<std::vector<Slot>> spare_lists_;
};

}  // namespace rtrain::ops
