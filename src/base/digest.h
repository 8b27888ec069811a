#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "base/rng.h"

namespace rtrain {

// A 64-bit hash that tells accidental changes. Checkpoints store such values, so it must never change.
class Digest {
 public:
  void add(uint64_t number) { value_ = Rng(value_ ^ number).next(); }

  void add(std::string_view bytes) {
    add(bytes.size());
    for (size_t at = 0; at < bytes.size(); at += sizeof(uint64_t)) {
      uint64_t word = 0;
      std::memcpy(&word, &bytes[at], std::min(sizeof word, bytes.size() - at));
      add(word);
    }
  }

  uint64_t value() const { return value_; }
  std::string hex() const { return fmt::format("{:016x}", value_); }

 private:
  uint64_t value_ = 0;
};

}  // namespace rtrain
