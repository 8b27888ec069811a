#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/path.h"
#include "formats/descriptor.h"

namespace rtrain {

// How much of one input is held in memory. More is mapped, as the system can take mapped pages back.
constexpr size_t kHeapBytes = size_t{32} << 20;

// Bytes that are written once and then only read. Beyond `heap_bytes` they go to a nameless file in TMPDIR.
class ByteStore {
 public:
  // `name` says in messages what the bytes are of.
  ByteStore(Path name, size_t heap_bytes) : name_(std::move(name)), heap_bytes_(heap_bytes) {}
  ByteStore(const ByteStore&) = delete;
  ByteStore& operator=(const ByteStore&) = delete;
  ~ByteStore();

  void append(std::string_view bytes);
  void finish();
  // In place of the two above.
  void map(const Descriptor& file, size_t size);

  std::string_view view() const { return mapped_.empty() ? held_ : std::string_view(mapped_.data(), mapped_.size()); }

 private:
  void spill();

  Path name_;
  size_t heap_bytes_;
  std::string held_;
  std::optional<Descriptor> spill_file_;
  size_t spilled_bytes_ = 0;
  std::span<char> mapped_;
};

}  // namespace rtrain
