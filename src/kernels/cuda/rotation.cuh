#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>

#include "kernels/cuda/pack.cuh"
#include "kernels/rotation.h"

namespace rtrain::kernels::cuda {

// Turns x, the features of a head from `column` on, to `position`. A null rotation leaves them as they are.
template <typename T>
__device__ __forceinline__ Pack turned(const Pack& x, const T* head, int column, const Rotation& rotation,
                                       int64_t position, float direction = 1) {
  const int pairs = static_cast<int>(rotation.pairs);
  if (!rotation || column >= 2 * pairs) {
    return x;
  }
  const float* sines = rotation.table + position * 2 * pairs;
  const float* cosines = sines + pairs;
  if (rotation.interleaved) {
    return make_pack([&](int i) {
      const int pair = column / 2 + i / 2;
      const float sign = i % 2 == 0 ? -direction : direction;
      return pair < pairs ? x[i] * cosines[pair] + x[i ^ 1] * (sines[pair] * sign) : x[i];
    });
  }
  if (pairs % kPack == 0) {
    const bool is_first = column < pairs;
    const int pair = is_first ? column : column - pairs;
    const Pack partners = load(head + (is_first ? pairs + pair : pair), kPack);
    return x * load(cosines + pair, kPack) + partners * load(sines + pair, kPack) * (is_first ? -direction : direction);
  }
  // The pack may hold features of both halves.
  return make_pack([&](int i) {
    const bool is_first = column + i < pairs;
    const int pair = is_first ? column + i : column + i - pairs;
    if (pair >= pairs) {
      return x[i];
    }
    const float partner = to_float(head[is_first ? pairs + pair : pair]);
    return x[i] * cosines[pair] + partner * (sines[pair] * (is_first ? -direction : direction));
  });
}

// The address of a head whose elements are Ts.
template <typename T>
__device__ __forceinline__ T* head_at(const HeadRows& heads, int64_t row, int64_t head) {
  return static_cast<T*>(heads.values.data) + row * heads.row_stride + head * heads.head_stride;
}

// The heads that a thread has in flight.
constexpr int kHeadsAtOnce = 4;

// A block that walks rows of heads: x is a thread's pack within a head, y its first head, and z its row.
inline dim3 threads_for_heads(int64_t heads, int64_t head_dim) {
  constexpr int64_t kThreads = 128;
  constexpr int64_t kMostRows = 64;
  const int64_t wide = std::min(divide_up(head_dim, kPack), kThreads);
  const int64_t high = std::min(divide_up(heads, kHeadsAtOnce), kThreads / wide);
  return {static_cast<unsigned>(wide), static_cast<unsigned>(high),
          static_cast<unsigned>(std::min(kThreads / (wide * high), kMostRows))};
}

// In such a block, calls use(head, column, features) for this thread's packs of its row. address(head) gives the start
// of a head, of which `readable` features can be read.
template <typename Address, typename Use>
__device__ __forceinline__ void for_head_packs(int heads, int head_dim, int readable, const Address& address,
                                               const Use& use) {
  const int step = static_cast<int>(blockDim.y);
  for (int column = static_cast<int>(threadIdx.x) * kPack; column < head_dim;
       column += static_cast<int>(blockDim.x) * kPack) {
    for (int first = static_cast<int>(threadIdx.y); first < heads; first += kHeadsAtOnce * step) {
      decltype(fetch(address(0), 0)) fetched[kHeadsAtOnce] = {};
#pragma unroll
      for (int i = 0; i < kHeadsAtOnce; ++i) {
        if (first + i * step < heads) {
          fetched[i] = fetch(address(first + i * step) + column, readable - column);
        }
      }
#pragma unroll
      for (int i = 0; i < kHeadsAtOnce; ++i) {
        if (first + i * step < heads) {
          use(first + i * step, column, unpack(fetched[i]));
        }
      }
    }
  }
}

}  // namespace rtrain::kernels::cuda
