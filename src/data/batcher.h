#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/batch.h"
#include "data/batching.h"
#include "data/example_stream.h"
#include "data/schema.h"

namespace rtrain {

// Filters, chunks and batches the sequences of one epoch. After each `add`, call `pop` until it gives nothing.
class Batcher {
 public:
  // Refuses rules without a batch size, or with a key that the schema lacks.
  Batcher(const BatchingRules& rules, const Schema& schema, int64_t epoch_size);

  void add(PlacedExample sequence, int64_t chunks_to_skip = 0);
  std::optional<Batch> pop();
  // The last batch of the epoch, if one is open.
  std::optional<Batch> flush();

  int64_t num_dropped() const { return dropped_; }

 private:
  // One data key: what the rules say about it, and its part of the open batch.
  struct Key {
    std::string name;
    std::optional<int64_t> budget{};
    std::optional<int64_t> min_length{};
    std::optional<int64_t> max_length{};
    std::optional<int64_t> chunk_size{};
    int64_t chunk_step = 0;
    int64_t min_chunk_size = 1;

    Array waiting{};
    std::vector<Array> pieces{};
    int64_t longest = 0;
    int64_t frames = 0;

    int64_t count_chunks() const;
    int64_t length_of_chunk(int64_t chunk) const;
  };

  bool passes_filter() const;
  int64_t count_chunks() const;
  bool next_chunk_fits() const;
  void take_next_chunk();

  std::vector<Key> keys_;
  bool packed_;
  int64_t max_seqs_;
  int64_t epoch_size_;

  // The sequence whose arrays are waiting in `keys_`. Without chunking it is one chunk.
  PlacedExample sequence_;
  int64_t next_chunk_ = 0;
  int64_t num_chunks_ = 0;
  Batch open_;
  int64_t dropped_ = 0;
};

}  // namespace rtrain
