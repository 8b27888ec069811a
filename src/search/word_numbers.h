#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rtrain {

// A map from words to numbers. Loading an n-gram model is mostly lookups, and this flat table misses the cache half as
// often as a std::unordered_map.
class WordNumbers {
 public:
  std::optional<int32_t> find(std::string_view word) const {
    const int32_t entry = slots_[place_of(word)].entry;
    return entry < 0 ? std::nullopt : std::optional(entries_[entry].second);
  }

  // For words that will be looked up next, so that their cache misses overlap.
  void prefetch(std::span<const std::string_view> words) const {
    for (const std::string_view word : words) {
      __builtin_prefetch(&slots_[hash_of(word) & (slots_.size() - 1)]);
    }
    for (const std::string_view word : words) {
      if (const int32_t entry = slots_[hash_of(word) & (slots_.size() - 1)].entry; entry >= 0) {
        __builtin_prefetch(&entries_[entry].first);
        __builtin_prefetch(&entries_[entry].second);
      }
    }
  }

  // False if the word is there already.
  bool add(std::string_view word, int32_t number) {
    if (find(word)) {
      return false;
    }
    entries_.emplace_back(word, number);
    const bool grows = 2 * entries_.size() > slots_.size();
    if (grows) {
      slots_.assign(2 * slots_.size(), {});
    }
    for (size_t entry = grows ? 0 : entries_.size() - 1; entry < entries_.size(); ++entry) {
      slots_[place_of(entries_[entry].first)] = {hash_of(entries_[entry].first), int32_t(entry)};
    }
    return true;
  }

 private:
  struct Slot {
    uint32_t hash = 0;
    int32_t entry = -1;
  };

  static uint32_t hash_of(std::string_view word) { return uint32_t(std::hash<std::string_view>()(word)); }

  // The word's slot, or the empty one that it would get.
  size_t place_of(std::string_view word) const {
    const uint32_t hash = hash_of(word);
    for (size_t place = hash;; ++place) {
      place &= slots_.size() - 1;
      if (const Slot slot = slots_[place];
          slot.entry < 0 || (slot.hash == hash && entries_[slot.entry].first == word)) {
        return place;
      }
    }
  }

  // Their number is a power of two.
  std::vector<Slot> slots_ = std::vector<Slot>(4);
  std::vector<std::pair<std::string, int32_t>> entries_;
};

}  // namespace rtrain
