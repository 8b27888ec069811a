#pragma once

// Barriers, warp functions, atomics, and loads and stores with cache hints.

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <type_traits>
#include <utility>

#include "stand_in/emulator/emulator.h"
#include "stand_in/emulator/include/device_launch_parameters.h"

namespace rtrain::emulator {

// CUDA shuffles numbers, and no structs but those of its 16-bit types, which add themselves.
template <typename T>
constexpr bool kCanBeShuffled = std::is_arithmetic_v<T>;

// `source_of` maps a lane to the one whose value it gets.
template <typename T, typename Source>
T shuffle(unsigned mask, T value, int line, Source source_of) {
  static_assert(kCanBeShuffled<T> && sizeof(T) <= sizeof(uint64_t));
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  const WarpValues warp = meet_warp(mask, bits, line);
  const int source = source_of(warp.own_lane);
  if ((warp.lanes >> source & 1) == 0) {
    fault("the shuffle in line " + std::to_string(line) + " reads a lane that takes no part in it");
  }
  std::memcpy(static_cast<void*>(&value), &(*warp.by_lane)[source], sizeof value);
  return value;
}

template <typename T, typename Combine>
T reduce_warp(unsigned mask, T value, int line, Combine combine) {
  const WarpValues warp = meet_warp(mask, value, line);
  for (uint32_t others = warp.lanes & ~(1U << warp.own_lane); others != 0; others &= others - 1) {
    value = combine(value, static_cast<T>((*warp.by_lane)[std::countr_zero(others)]));
  }
  return value;
}

inline int lane_of_thread() {
  return static_cast<int>((threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % kWarpSize);
}

}  // namespace rtrain::emulator

// NOLINTBEGIN(bugprone-reserved-identifier)

inline void __syncthreads(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  if (!rtrain::emulator::is_skipped(file, line)) {
    rtrain::emulator::meet_block(false, line);
  }
}
inline int __syncthreads_count(int predicate, int line = __builtin_LINE()) {
  return rtrain::emulator::meet_block(predicate != 0, line);
}
inline int __syncthreads_or(int predicate, int line = __builtin_LINE()) {
  return rtrain::emulator::meet_block(predicate != 0, line) > 0;
}
inline int __syncthreads_and(int predicate, int line = __builtin_LINE()) {
  return rtrain::emulator::meet_block(predicate == 0, line) == 0;
}
inline void __syncwarp(unsigned mask = ~0U, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  if (!rtrain::emulator::is_skipped(file, line)) {
    rtrain::emulator::meet_warp(mask, 0, line);
  }
}
inline void __threadfence() {}
inline void __threadfence_block() {}
[[noreturn]] inline void __trap() { rtrain::emulator::trap("__trap() was called"); }

// A `width` below 32 splits the warp into groups. A lane whose source would be past its group keeps its own value.
template <typename T>
T __shfl_sync(unsigned mask, T value, int source, int width = warpSize, int line = __builtin_LINE()) {
  return rtrain::emulator::shuffle(mask, value, line,
                                   [=](int lane) { return (lane & -width) | (source & (width - 1)); });
}
template <typename T>
T __shfl_up_sync(unsigned mask, T value, int delta, int width = warpSize, int line = __builtin_LINE()) {
  return rtrain::emulator::shuffle(mask, value, line,
                                   [=](int lane) { return lane - delta >= (lane & -width) ? lane - delta : lane; });
}
template <typename T>
T __shfl_down_sync(unsigned mask, T value, int delta, int width = warpSize, int line = __builtin_LINE()) {
  return rtrain::emulator::shuffle(
      mask, value, line, [=](int lane) { return lane + delta < (lane & -width) + width ? lane + delta : lane; });
}
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int flips, int width = warpSize, int line = __builtin_LINE()) {
  return rtrain::emulator::shuffle(
      mask, value, line, [=](int lane) { return (lane ^ flips) < (lane & -width) + width ? lane ^ flips : lane; });
}

inline unsigned __ballot_sync(unsigned mask, int predicate, int line = __builtin_LINE()) {
  const unsigned own_bit = predicate != 0 ? 1U << rtrain::emulator::lane_of_thread() : 0;
  return rtrain::emulator::reduce_warp(mask, own_bit, line, std::bit_or());
}
inline int __any_sync(unsigned mask, int predicate, int line = __builtin_LINE()) {
  return __ballot_sync(mask, predicate, line) != 0;
}
inline int __all_sync(unsigned mask, int predicate, int line = __builtin_LINE()) {
  return __ballot_sync(mask, predicate == 0, line) == 0;
}

template <std::integral T>
T __reduce_add_sync(unsigned mask, T value, int line = __builtin_LINE()) {
  return rtrain::emulator::reduce_warp(mask, value, line, std::plus());
}
template <std::integral T>
T __reduce_min_sync(unsigned mask, T value, int line = __builtin_LINE()) {
  return rtrain::emulator::reduce_warp(mask, value, line, std::ranges::min);
}
template <std::integral T>
T __reduce_max_sync(unsigned mask, T value, int line = __builtin_LINE()) {
  return rtrain::emulator::reduce_warp(mask, value, line, std::ranges::max);
}

template <typename T>
T __ldg(const T* address) {
  return *address;
}
template <typename T>
T __ldcg(const T* address) {
  return *address;
}
template <typename T>
T __ldcs(const T* address) {
  return *address;
}
template <typename T>
void __stcs(T* address, std::type_identity_t<T> value) {
  *address = value;
}

// NOLINTEND(bugprone-reserved-identifier)

// For integers only: a sum of floats by atomics would differ from run to run.
template <std::integral T>
T atomicExch(T* address, std::type_identity_t<T> value) {
  return std::exchange(*address, value);
}
template <std::integral T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
  return atomicExch(address, *address + value);
}
template <std::integral T>
T atomicMin(T* address, std::type_identity_t<T> value) {
  return atomicExch(address, std::min(*address, value));
}
template <std::integral T>
T atomicMax(T* address, std::type_identity_t<T> value) {
  return atomicExch(address, std::max(*address, value));
}
template <std::integral T>
T atomicOr(T* address, std::type_identity_t<T> value) {
  return atomicExch(address, *address | value);
}
template <std::integral T>
T atomicAnd(T* address, std::type_identity_t<T> value) {
  return atomicExch(address, *address & value);
}
template <std::integral T>
T atomicCAS(T* address, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return atomicExch(address, *address == expected ? value : *address);
}
inline unsigned atomicInc(unsigned* address, unsigned last) {
  return atomicExch(address, *address >= last ? 0 : *address + 1);
}
