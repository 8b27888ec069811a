#pragma once

#include <cstdint>
#include <cstring>

#include "kernels/matrix.h"

// Portable vectors of eight floats, for the .cpp files of this folder only. Code inside vectorized() or parallel_for()
// is compiled twice, for the baseline and for AVX2 with FMA, and the processor picks at run time. That covers whatever
// the body calls in the same file. Vec has the arithmetic operators, also with floats, and `a < b ? x : y`.
//
//   parallel_for(x.rows, rows_per_task(x.columns), [&](int64_t begin, int64_t end) {
//     for (int64_t row = begin; row < end; ++row) {
//       for_each_vector(x.columns, [&](int64_t i, auto n) { store(y[row] + i, 2 * load(x[row] + i, n), n); });
//     }
//   });
namespace rtrain::kernels {

constexpr int64_t kLanes = 8;
using Vec = float __attribute__((vector_size(32)));
using IntVec = int32_t __attribute__((vector_size(32)));
using BitsVec = uint32_t __attribute__((vector_size(32)));
using ShortVec = uint16_t __attribute__((vector_size(16)));

#define RTRAIN_INLINE [[gnu::always_inline]] inline

#if defined(__x86_64__)
inline bool has_avx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

template <typename Body>
[[gnu::target("avx2,fma"), gnu::flatten, gnu::noinline]] void run_with_avx2(const Body& body) {
  body();
}
#endif

template <typename Body>
void vectorized(const Body& body) {
#if defined(__x86_64__)
  if (has_avx2()) {
    run_with_avx2(body);
    return;
  }
#endif
  body();
}

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t unit) { return ceil_div(value, unit) * unit; }

// The count of a whole vector, known when compiling. The last vector of a row has an int64_t count instead.
struct Whole {
  using Vector = Vec;
  constexpr operator int64_t() const { return kLanes; }
};

// Calls body(index, count) for the vectors that cover `size` elements.
template <typename Body>
RTRAIN_INLINE void for_each_vector(int64_t size, const Body& body, Whole = {}) {
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) {
    body(i, Whole{});
  }
  if (i < size) {
    body(i, size - i);
  }
}

template <typename To, typename From>
RTRAIN_INLINE To bits_as(From from) {
  return __builtin_bit_cast(To, from);
}

template <typename V = Vec>
RTRAIN_INLINE V splat(float x) {
  return x - V{};
}

RTRAIN_INLINE Vec load(const float* from, Whole = {}) {
  Vec x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

RTRAIN_INLINE void store(float* to, Vec x, Whole = {}) { std::memcpy(to, &x, sizeof x); }

RTRAIN_INLINE Vec load(Floats from, Whole = {}) {
  if (from.is_float32()) {
    return load(static_cast<const float*>(from.data));
  }
  ShortVec halves;
  std::memcpy(&halves, from.data, sizeof halves);
  return bits_as<Vec>(__builtin_convertvector(halves, BitsVec) << 16);
}

// Rounds to the nearest bfloat16, ties to even.
RTRAIN_INLINE void store(Floats to, Vec x, Whole = {}) {
  if (to.is_float32()) {
    store(static_cast<float*>(to.data), x);
    return;
  }
  const auto bits = bits_as<BitsVec>(x);
  const BitsVec rounded = (bits & 0x7fffffffU) > 0x7f800000U ? bits | 0x400000U : bits + 0x7fffU + ((bits >> 16) & 1U);
  const auto halves = __builtin_convertvector(rounded >> 16, ShortVec);
  std::memcpy(to.data, &halves, sizeof halves);
}

// Fewer than kLanes elements, out of line to keep the loops small. The other lanes load as 0.
void load_part(Floats from, int64_t count, float* lanes);
void store_part(Floats to, int64_t count, const float* lanes);

RTRAIN_INLINE Vec load(Floats from, int64_t count) {
  float lanes[kLanes];
  load_part(from, count, lanes);
  return load(lanes);
}

RTRAIN_INLINE void store(Floats to, Vec x, int64_t count) {
  float lanes[kLanes];
  store(lanes, x);
  store_part(to, count, lanes);
}

constexpr IntVec kLaneIndex = {0, 1, 2, 3, 4, 5, 6, 7};

// first, first + 1, ...
RTRAIN_INLINE BitsVec count_from(int64_t first, Whole = {}) {
  return bits_as<BitsVec>(kLaneIndex) + static_cast<uint32_t>(first);
}

// x in the first `count` lanes and `other` in the rest, for reductions.
RTRAIN_INLINE Vec first_lanes(Vec x, Whole, float = 0) { return x; }
RTRAIN_INLINE Vec first_lanes(Vec x, int64_t count, float other = 0) {
  return kLaneIndex < static_cast<int32_t>(count) ? x : splat(other);
}

// These give `b` if either is NaN.
RTRAIN_INLINE Vec max(Vec a, Vec b) { return a > b ? a : b; }
RTRAIN_INLINE Vec min(Vec a, Vec b) { return a < b ? a : b; }

// a < b ? x : y, and the same for <=, in a form that wide vectors have too.
RTRAIN_INLINE Vec if_less(Vec a, Vec b, Vec x, Vec y) { return a < b ? x : y; }
RTRAIN_INLINE Vec if_less(BitsVec a, int32_t b, Vec x, Vec y) { return bits_as<IntVec>(a) < b ? x : y; }
RTRAIN_INLINE Vec if_at_most(Vec a, Vec b, Vec x, Vec y) { return a <= b ? x : y; }

// For magnitudes below 2^22; ties go to the even one. Adding 1.5 * 2^23 leaves the integer in the low bits.
RTRAIN_INLINE IntVec nearest_integers(Vec x) {
  constexpr float kShift = 12582912.0F;
  return bits_as<IntVec>(bits_as<BitsVec>(x + kShift) - bits_as<uint32_t>(kShift));
}

RTRAIN_INLINE Vec sqrt(Vec x) {
  Vec roots;
  for (int lane = 0; lane < kLanes; ++lane) {
    roots[lane] = __builtin_sqrtf(x[lane]);
  }
  return roots;
}

RTRAIN_INLINE float sum_of(Vec x) {
  x += __builtin_shufflevector(x, x, 4, 5, 6, 7, 0, 1, 2, 3);
  x += __builtin_shufflevector(x, x, 2, 3, 0, 1, 6, 7, 4, 5);
  return x[0] + x[1];
}

RTRAIN_INLINE float max_of(Vec x) {
  x = max(x, __builtin_shufflevector(x, x, 4, 5, 6, 7, 0, 1, 2, 3));
  x = max(x, __builtin_shufflevector(x, x, 2, 3, 0, 1, 6, 7, 4, 5));
  return x[0] > x[1] ? x[0] : x[1];
}

}  // namespace rtrain::kernels
