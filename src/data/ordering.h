#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/arrangement.h"
#include "data/curriculum.h"
#include "data/dataset.h"
#include "data/length_table.h"
#include "data/ordering_options.h"
#include "data/tag_set.h"

namespace rtrain {

// 0 to count - 1.
Indices all_indices(int64_t count);

// Which sequences an epoch has, and in which order: the ordering options of one dataset, checked.
class Ordering {
 public:
  explicit Ordering(const OrderingOptions& options, bool has_members = false);

  Arrangement::Method method() const { return arrangement_.method; }
  int64_t partitions() const { return partitions_; }
  int64_t repeats() const { return repeats_; }
  // The pass over the corpus that an epoch belongs to, from 1.
  int64_t full_epoch(int64_t epoch) const { return (epoch - 1) / partitions_ + 1; }
  uint32_t seed(int64_t epoch) const;

  // Arranges `items`, which are indices into the corpus, and keeps those of this epoch and worker.
  Indices apply(Indices items, const Corpus& corpus, int64_t epoch, Shard worker) const;
  // The same for the whole corpus, in less memory.
  Indices apply_to_all(const Corpus& corpus, int64_t epoch, Shard worker) const;

 private:
  void warn_of_idle_options(const OrderingOptions& options) const;
  SortLength sort_length(const Corpus& corpus) const;
  Positions part_of(int64_t size, int64_t epoch, Shard worker) const;
  template <typename Item>
  Indices arranged_part(std::vector<Item> items, const Corpus& corpus, int64_t epoch, Shard worker) const;
  Indices repeated_and_filtered(Indices part, const Corpus& corpus, int64_t epoch) const;

  Arrangement arrangement_;
  int64_t partitions_;
  int64_t repeats_;
  int64_t seed_offset_;
  std::optional<int64_t> fixed_seed_;
  bool unique_tags_ = false;
  std::optional<TagSet> listed_tags_;
  mutable bool has_checked_list_ = false;
  std::optional<LengthTable> lengths_;
  Curriculum curriculum_;
};

}  // namespace rtrain
