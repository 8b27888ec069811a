#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "config/options.h"
#include "data/dataset.h"

namespace rtrain {

using SortLength = std::function<double(int64_t index)>;

struct Positions {
  int64_t begin = 0;
  int64_t end = 0;
};

// A value of `seq_ordering`.
struct Arrangement {
  enum class Method {
    corpus_order,
    reverse,
    sorted,
    sorted_reverse,
    random,
    laplace,
    sort_bin_shuffle,
    sort_bin_shuffle_x2,
    // These two need members, so CombinedDataset carries them out.
    interleave,
    random_dataset
  };

  static Arrangement parse(const Setting& setting, bool has_members);

  bool shuffles() const;
  bool sorts() const;

  // Only the positions in `needed` are sure to be arranged. An Item is int64_t or uint32_t.
  template <typename Item>
  void apply(std::vector<Item>& items, const SortLength& length, uint32_t seed, Positions needed) const;

  Method method = Method::corpus_order;
  // The number of bins, or with `bins_by_size` of the sequences in one.
  int64_t bins = 2;
  bool bins_by_size = false;
  // This many full epochs in a row have the same order.
  int64_t epochs_per_seed = 1;
};

}  // namespace rtrain
