#pragma once

#include <cstdint>
#include <string_view>

namespace rtrain {

// A SplitMix64 stream (Steele, Lea and Flood, 2014). Streams are derived from names and numbers, never shared,
// so a draw does not depend on threads or on what ran before.
class Rng {
 public:
  explicit Rng(uint64_t key) : state_(key) {}

  // Another stream, which depends only on this one's state and on `part`.
  Rng derive(uint64_t part) const { return Rng(mix(mix(state_ + kIncrement) ^ (part * kIncrement))); }
  Rng derive(std::string_view name) const {
    Rng result = derive(name.size());
    for (const char c : name) {
      result = result.derive(static_cast<unsigned char>(c));
    }
    return result;
  }

  uint64_t next() { return mix(state_ += kIncrement); }
  // In [0, 1).
  double uniform() { return double(next() >> 11) * 0x1p-53; }
  // Both ends included.
  int64_t between(int64_t low, int64_t high) { return low + int64_t(next() % uint64_t(high - low + 1)); }

 private:
  static constexpr uint64_t kIncrement = 0x9e3779b97f4a7c15;

  static uint64_t mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  uint64_t state_;
};

}  // namespace rtrain
