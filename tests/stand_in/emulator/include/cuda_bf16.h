#pragma once

// bfloat16 as a type for storage: kernels compute in float32.

#include <cuda_runtime.h>

#include <cstdint>

// NOLINTBEGIN(bugprone-reserved-identifier)

struct __nv_bfloat16 {
  __nv_bfloat16() = default;
  // To the nearest, and a tie to the even one.
  __nv_bfloat16(float value) {
    const uint32_t wide = __float_as_uint(value);
    bits = isnan(value) ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  operator float() const { return __uint_as_float(uint32_t{bits} << 16); }

  uint16_t bits;
};

struct alignas(4) __nv_bfloat162 {
  __nv_bfloat16 x, y;
};

template <>
inline constexpr bool rtrain::emulator::kCanBeShuffled<__nv_bfloat16> = true;
template <>
inline constexpr bool rtrain::emulator::kCanBeShuffled<__nv_bfloat162> = true;

inline __nv_bfloat16 __float2bfloat16(float x) { return x; }
inline __nv_bfloat16 __float2bfloat16_rn(float x) { return x; }
inline float __bfloat162float(__nv_bfloat16 x) { return x; }
inline __nv_bfloat162 __floats2bfloat162_rn(float x, float y) { return {x, y}; }
inline __nv_bfloat162 __float22bfloat162_rn(float2 pair) { return {pair.x, pair.y}; }
inline float2 __bfloat1622float2(__nv_bfloat162 pair) { return {pair.x, pair.y}; }
inline float __low2float(__nv_bfloat162 pair) { return pair.x; }
inline float __high2float(__nv_bfloat162 pair) { return pair.y; }
inline unsigned short __bfloat16_as_ushort(__nv_bfloat16 x) { return x.bits; }
inline __nv_bfloat16 __ushort_as_bfloat16(unsigned short bits) { return std::bit_cast<__nv_bfloat16>(bits); }

// NOLINTEND(bugprone-reserved-identifier)
