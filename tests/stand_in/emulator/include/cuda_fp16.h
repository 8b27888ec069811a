#pragma once

// float16 as a type for storage: kernels compute in float32.

#include <cuda_runtime.h>

// NOLINTBEGIN(bugprone-reserved-identifier)

struct __half {
  __half() = default;
  __half(float wide) : value(static_cast<_Float16>(wide)) {}
  operator float() const { return static_cast<float>(value); }

  _Float16 value;
};

struct alignas(4) __half2 {
  __half x, y;
};

template <>
inline constexpr bool rtrain::emulator::kCanBeShuffled<__half> = true;
template <>
inline constexpr bool rtrain::emulator::kCanBeShuffled<__half2> = true;

inline __half __float2half(float x) { return x; }
inline __half __float2half_rn(float x) { return x; }
inline float __half2float(__half x) { return x; }
inline __half2 __floats2half2_rn(float x, float y) { return {x, y}; }
inline __half2 __float22half2_rn(float2 pair) { return {pair.x, pair.y}; }
inline float2 __half22float2(__half2 pair) { return {pair.x, pair.y}; }
inline float __low2float(__half2 pair) { return pair.x; }
inline float __high2float(__half2 pair) { return pair.y; }
inline unsigned short __half_as_ushort(__half x) { return std::bit_cast<unsigned short>(x); }
inline __half __ushort_as_half(unsigned short bits) { return std::bit_cast<__half>(bits); }

// NOLINTEND(bugprone-reserved-identifier)
