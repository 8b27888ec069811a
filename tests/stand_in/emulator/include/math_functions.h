#pragma once

// CUDA's additions to the C library's mathematics. Its fast approximations are exact here.

#include <math.h>
#include <stdlib.h>

#include <bit>
#include <cstdint>
#include <type_traits>

// NOLINTBEGIN(bugprone-reserved-identifier)

// Macros, since the C library declares some of these names for itself.
#define __expf(x) expf(x)
#define __logf(x) logf(x)
#define __log2f(x) log2f(x)
#define __powf(x, y) powf(x, y)
#define __sinf(x) sinf(x)
#define __cosf(x) cosf(x)
#define __sincosf(x, sine, cosine) sincosf(x, sine, cosine)
#define rsqrtf(x) (1 / sqrtf(x))
#define rsqrt(x) (1 / sqrt(x))

inline float __fadd_rn(float x, float y) { return x + y; }
inline float __fsub_rn(float x, float y) { return x - y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline float __fdiv_rn(float x, float y) { return x / y; }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
// It multiplies by the reciprocal, which is zero for the largest numbers.
inline float __fdividef(float x, float y) { return fabsf(y) > 0x1p126F ? x * copysignf(0, y) : x / y; }

inline int __float_as_int(float x) { return std::bit_cast<int>(x); }
inline unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }
inline float __int_as_float(int x) { return std::bit_cast<float>(x); }
inline float __uint_as_float(unsigned x) { return std::bit_cast<float>(x); }
inline long long __double_as_longlong(double x) { return std::bit_cast<long long>(x); }
inline double __longlong_as_double(long long x) { return std::bit_cast<double>(x); }
inline int __float2int_rn(float x) { return static_cast<int>(lrintf(x)); }

inline int __popc(unsigned x) { return std::popcount(x); }
inline int __popcll(unsigned long long x) { return std::popcount(x); }
inline int __clz(int x) { return std::countl_zero(static_cast<unsigned>(x)); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline unsigned __umulhi(unsigned x, unsigned y) { return uint64_t{x} * y >> 32; }

// NOLINTEND(bugprone-reserved-identifier)

// Unlike std::min and std::max, these take two types, and ignore a NaN.
template <typename A, typename B, typename Common = std::common_type_t<A, B>>
Common min(A a, B b) {
  return static_cast<Common>(b) < static_cast<Common>(a) || isnan(a) ? b : a;
}
template <typename A, typename B, typename Common = std::common_type_t<A, B>>
Common max(A a, B b) {
  return static_cast<Common>(b) > static_cast<Common>(a) || isnan(a) ? b : a;
}
