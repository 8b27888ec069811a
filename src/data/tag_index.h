#pragma once

#include <string>
#include <utility>
#include <vector>

#include "data/dataset.h"

namespace rtrain {

// Finds sequences by tag. It keeps only the tags' hashes, so it stays small beside a corpus of many millions.
class TagIndex {
 public:
  // The corpus must outlive the index.
  explicit TagIndex(const Corpus& corpus);

  // The indices of all sequences with this tag, rising.
  Indices find(const std::string& tag) const;

 private:
  const Corpus& corpus_;
  std::vector<std::pair<size_t, int64_t>> by_hash_;
};

}  // namespace rtrain
