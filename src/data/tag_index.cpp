#include "data/tag_index.h"

#include <algorithm>
#include <functional>

namespace rtrain {

TagIndex::TagIndex(const Corpus& corpus) : corpus_(corpus) {
  by_hash_.reserve(corpus.size());
  for (int64_t index = 0; index < corpus.size(); ++index) {
    by_hash_.emplace_back(std::hash<std::string>{}(corpus.tag(index)), index);
  }
  std::ranges::sort(by_hash_);
}

Indices TagIndex::find(const std::string& tag) const {
  const size_t hash = std::hash<std::string>{}(tag);
  Indices found;
  auto entry = std::ranges::partition_point(by_hash_, [&](const auto& other) { return other.first < hash; });
  for (; entry != by_hash_.end() && entry->first == hash; ++entry) {
    if (corpus_.tag(entry->second) == tag) {
      found.push_back(entry->second);
    }
  }
  return found;
}

}  // namespace rtrain
