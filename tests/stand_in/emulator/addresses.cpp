#include "stand_in/emulator/addresses.h"

#include <cstring>
#include <iterator>
#include <mutex>

namespace rtrain::emulator {
namespace {

// x86-64 wants the top bits of an address to be all the same.
constexpr int kTagShift = 48;
constexpr uintptr_t kTag = uintptr_t{0xde71} << kTagShift;

struct Ranges {
  std::mutex mutex;
  std::multimap<uintptr_t, size_t> bytes_by_start;
};

// Never destroyed, since tensors in static variables may outlive it.
Ranges& ranges() {
  static auto* const all = new Ranges;
  return *all;
}

// A pointer to the end counts too.
bool is_in_a_range(uintptr_t host) {
  const std::scoped_lock lock(ranges().mutex);
  const auto after = ranges().bytes_by_start.upper_bound(host);
  return after != ranges().bytes_by_start.begin() && host <= std::prev(after)->first + std::prev(after)->second;
}

void* with_tag_flipped(uintptr_t address) {
  return address == 0 ? nullptr : reinterpret_cast<void*>(address ^ kTag);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace

DeviceRange::DeviceRange(void* host, size_t bytes) {
  const std::scoped_lock lock(ranges().mutex);
  entry_ = ranges().bytes_by_start.emplace(reinterpret_cast<uintptr_t>(host), bytes);
}

DeviceRange::~DeviceRange() {
  const std::scoped_lock lock(ranges().mutex);
  ranges().bytes_by_start.erase(entry_);
}

void* DeviceRange::address() const { return with_tag_flipped(entry_->first); }

void* host_address(const void* device_address) { return with_tag_flipped(reinterpret_cast<uintptr_t>(device_address)); }

void reveal_addresses(std::span<std::byte> bytes) {
  for (size_t offset = 0; offset + sizeof(uintptr_t) <= bytes.size(); offset += sizeof(uintptr_t)) {
    uintptr_t word = 0;
    std::memcpy(&word, &bytes[offset], sizeof word);
    word ^= kTag;
    if (word >> kTagShift == 0 && is_in_a_range(word)) {
      std::memcpy(&bytes[offset], &word, sizeof word);
    }
  }
}

}  // namespace rtrain::emulator
