#include "ops/allocator.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <sys/mman.h>

#include <algorithm>
#include <iterator>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>

namespace rtrain::ops {
namespace {

constexpr size_t kSmallestBlock = size_t{32} << 10;
constexpr size_t kSmallestSegment = size_t{64} << 20;
constexpr size_t kCacheLine = 64;
constexpr size_t kHugePage = size_t{2} << 20;

// One large allocation, from which blocks are cut. Taking the first gap that fits keeps its far end untouched, and so
// out of the resident memory.
class Segment {
 public:
  explicit Segment(size_t size) : size_(size), memory_(c10::alloc_cpu(size), c10::free_cpu) {
    gaps_.emplace(static_cast<char*>(memory_.get()), size);
#ifdef MADV_HUGEPAGE
    void* first = memory_.get();
    if (std::align(kHugePage, kHugePage, first, size) != nullptr) {
      madvise(first, size / kHugePage * kHugePage, MADV_HUGEPAGE);
    }
#endif
  }

  size_t size() const { return size_; }
  bool is_unused() const { return !gaps_.empty() && gaps_.begin()->second == size_; }

  // Null if there is no room.
  char* take(size_t size) {
    const auto gap = std::ranges::find_if(gaps_, [&](const auto& entry) { return entry.second >= size; });
    if (gap == gaps_.end()) {
      return nullptr;
    }
    char* block = gap->first;
    if (gap->second > size) {
      gaps_.emplace(block + size, gap->second - size);
    }
    gaps_.erase(gap);
    return block;
  }

  void give_back(char* block, size_t size) {
    if (const auto next = gaps_.extract(block + size)) {
      size += next.mapped();
    }
    const auto after = gaps_.lower_bound(block);
    if (after != gaps_.begin() && std::prev(after)->first + std::prev(after)->second == block) {
      std::prev(after)->second += size;
    } else {
      gaps_.emplace_hint(after, block, size);
    }
  }

 private:
  size_t size_;
  std::unique_ptr<void, void (*)(void*)> memory_;
  std::map<char*, size_t> gaps_;
};

// Keeps tensors in huge pages, apart from the small, lasting allocations that would stop freed neighbours from joining.
class KeepingAllocator final : public c10::Allocator {
 public:
  static KeepingAllocator& instance() {
    // Never destroyed, as tensors may outlive any static object.
    static auto* const allocator = new KeepingAllocator;
    return *allocator;
  }

  c10::DataPtr allocate(size_t size) override {
    void* data = size < kSmallestBlock ? c10::alloc_cpu(size) : take((size + kCacheLine - 1) / kCacheLine * kCacheLine);
    c10::profiledCPUMemoryReporter().New(data, size);
    return {data, data, release, c10::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t size) const override { default_copy_data(to, from, size); }

  CpuMemory memory() {
    const std::scoped_lock lock(mutex_);
    CpuMemory memory{in_use_, 0};
    for (const Segment& segment : segments_) {
      memory.reserved += static_cast<int64_t>(segment.size());
    }
    return memory;
  }

 private:
  struct Block {
    Segment* segment;
    size_t size;
  };

  static void release(void* data) {
    c10::profiledCPUMemoryReporter().Delete(data);
    if (!instance().give_back(data)) {
      c10::free_cpu(data);
    }
  }

  void* take(size_t size) {
    const std::scoped_lock lock(mutex_);
    for (Segment& segment : segments_) {
      if (void* data = take_from(segment, size)) {
        return data;
      }
    }
    // Those that are unused have just proved too small.
    segments_.remove_if([](const Segment& segment) { return segment.is_unused(); });
    return take_from(segments_.emplace_back(std::max(size, kSmallestSegment)), size);
  }

  void* take_from(Segment& segment, size_t size) {
    void* data = segment.take(size);
    if (data != nullptr) {
      blocks_.emplace(data, Block{&segment, size});
      in_use_ += static_cast<int64_t>(size);
    }
    return data;
  }

  bool give_back(void* data) {
    const std::scoped_lock lock(mutex_);
    const auto entry = blocks_.extract(data);
    if (entry) {
      entry.mapped().segment->give_back(static_cast<char*>(data), entry.mapped().size);
      in_use_ -= static_cast<int64_t>(entry.mapped().size);
    }
    return !entry.empty();
  }

  std::mutex mutex_;
  std::list<Segment> segments_;
  std::unordered_map<void*, Block> blocks_;
  int64_t in_use_ = 0;
};

}  // namespace

void keep_cpu_memory() { c10::SetCPUAllocator(&KeepingAllocator::instance(), 1); }

CpuMemory cpu_memory() { return KeepingAllocator::instance().memory(); }

}  // namespace rtrain::ops
