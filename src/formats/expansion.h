#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "base/error.h"

// Input that grows when it is read: compressed data, references in a pickle, views of a tensor.
namespace rtrain::limits {

// Real text packs about 3 to 15 times; a run of one byte packs 200 to 1,000 times.
constexpr int64_t kExpansion = 100;
constexpr int64_t kFreeExpansionBytes = int64_t{256} << 20;
// The most axes that a tensor may have.
constexpr size_t kAxes = 64;

inline bool expands_too_much(int64_t stored_bytes, int64_t expanded_bytes) {
  return expanded_bytes > kFreeExpansionBytes && expanded_bytes / kExpansion > stored_bytes;
}

// To follow "unpacks to" in a message.
inline std::string too_much_expansion() {
  return fmt::format("more than {} MiB and {} times its stored size, which is the limit", kFreeExpansionBytes >> 20,
                     kExpansion);
}

}  // namespace rtrain::limits
