#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

namespace rtrain {

// Keeps the most recently used handles open, so that a corpus of thousands of files does not run out of descriptors.
template <typename Handle>
class HandleCache {
 public:
  // Holds at most `most` handles, and at most a quarter of the descriptors that the process may have.
  explicit HandleCache(size_t most) {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    capacity_ = std::clamp<size_t>(limit.rlim_cur / 4, 1, most);
  }

  template <typename Open>
  std::shared_ptr<Handle> get(const void* owner, const Open& open) {
    const std::scoped_lock lock(mutex_);
    auto found = entries_.find(owner);
    if (found == entries_.end()) {
      if (entries_.size() >= capacity_) {
        entries_.erase(std::ranges::min_element(entries_, {}, [](const auto& entry) { return entry.second.used; }));
      }
      found = entries_.emplace(owner, Entry{open(), 0}).first;
    }
    found->second.used = ++clock_;
    return found->second.handle;
  }

  void forget(const void* owner) {
    const std::scoped_lock lock(mutex_);
    entries_.erase(owner);
  }

 private:
  struct Entry {
    std::shared_ptr<Handle> handle;
    uint64_t used;
  };

  std::mutex mutex_;
  std::map<const void*, Entry> entries_;
  size_t capacity_;
  uint64_t clock_ = 0;
};

}  // namespace rtrain
