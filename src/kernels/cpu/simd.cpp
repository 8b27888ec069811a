#include "kernels/cpu/simd.h"

#include <cstdint>
#include <cstring>

namespace rtrain::kernels {
namespace {

// Moves of fixed sizes are much quicker than a call of memcpy for these few bytes.
template <size_t Bytes>
void copy_few(char* to, const char* from, size_t bytes) {
  if ((bytes & Bytes) != 0) {
    std::memcpy(to, from, Bytes);
    to += Bytes;
    from += Bytes;
  }
  if constexpr (Bytes > 2) {
    copy_few<Bytes / 2>(to, from, bytes);
  }
}

void copy_lanes(Floats to, Floats from, int64_t count) {
  copy_few<16>(static_cast<char*>(to.data), static_cast<const char*>(from.data), count * from.element_size());
}

}  // namespace

void load_part(Floats from, int64_t count, float* lanes) {
  float stored[kLanes] = {};
  copy_lanes(stored, from, count);
  store(lanes, load(Floats(stored, from.type)));
}

void store_part(Floats to, int64_t count, const float* lanes) {
  float converted[kLanes];
  store(Floats(converted, to.type), load(lanes));
  copy_lanes(to, Floats(converted, to.type), count);
}

}  // namespace rtrain::kernels
