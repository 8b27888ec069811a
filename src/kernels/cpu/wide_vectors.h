#pragma once

#include <cstdint>

#include "kernels/cpu/avx512.h"
#include "kernels/cpu/simd.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

// The functions of simd.h for sixteen floats, for loops that are bound by arithmetic. Such a loop takes `lanes`, which
// is Whole or Wide, and is compiled for each. It gives `lanes` to for_each_vector, and to loads and stores of whole
// vectors.
//
//   parallel_for(x.rows, grain, [&]<typename Lanes>(int64_t begin, int64_t end, Lanes lanes) {
//     typename Lanes::Vector sum{};
//     for_each_vector(x.columns, [&](int64_t i, auto n) { sum += load(x[begin] + i, n); }, lanes);
//
// It must compare through max, min, if_less and if_at_most: GCC would turn `a < b ? x : y` into sixteen scalar ones.
namespace rtrain::kernels {

constexpr int64_t kWideLanes = 16;

#if defined(__x86_64__)
struct Wide {
  using Vector = Vec512;
  constexpr operator int64_t() const { return kWideLanes; }
};

// The lanes of a vector that belong to the row.
struct WidePart {
  constexpr WidePart(Wide = {}) {}
  constexpr explicit WidePart(int64_t count) : mask(static_cast<uint16_t>((1U << count) - 1)) {}

  uint16_t mask = 0xffff;
};

template <typename Body>
[[RTRAIN_BFLOAT16, gnu::flatten, gnu::noinline]] void run_wide(const Body& body) {
  body(Wide{});
}

template <typename Body>
RTRAIN_INLINE void for_each_vector(int64_t size, const Body& body, Wide) {
  int64_t i = 0;
  for (; i + kWideLanes <= size; i += kWideLanes) {
    body(i, Wide{});
  }
  if (i < size) {
    body(i, WidePart(size - i));
  }
}

// These cannot be RTRAIN_INLINE, as their callers get the instructions only once they are inside run_wide.
[[RTRAIN_BFLOAT16]] inline Vec512 load(Floats from, WidePart n) {
  if (from.is_float32()) {
    return _mm512_maskz_loadu_ps(n.mask, from.data);
  }
  return bits_as<Vec512>(
      bits_as<BitsVec512>(_mm512_maskz_cvtepu16_epi32(n.mask, _mm256_maskz_loadu_epi16(n.mask, from.data))) << 16);
}

[[RTRAIN_BFLOAT16]] inline void store(Floats to, Vec512 x, WidePart n = {}) {
  if (to.is_float32()) {
    _mm512_mask_storeu_ps(to.data, n.mask, x);
  } else {
    _mm256_mask_storeu_epi16(to.data, n.mask, bits_as<__m256i>(_mm512_cvtneps_pbh(x)));
  }
}

RTRAIN_INLINE Vec512 load(Floats from, Wide n) { return load(from, WidePart(n)); }

[[RTRAIN_BFLOAT16]] inline Vec512 first_lanes(Vec512 x, WidePart n, float other = 0) {
  return _mm512_mask_mov_ps(_mm512_set1_ps(other), n.mask, x);
}

RTRAIN_INLINE BitsVec512 count_from(int64_t first, Wide) {
  return BitsVec512{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} + static_cast<uint32_t>(first);
}

[[RTRAIN_BFLOAT16]] inline Vec512 max(Vec512 a, Vec512 b) { return _mm512_maskz_max_ps(0xffff, a, b); }
[[RTRAIN_BFLOAT16]] inline Vec512 min(Vec512 a, Vec512 b) { return _mm512_maskz_min_ps(0xffff, a, b); }
[[RTRAIN_BFLOAT16]] inline Vec512 if_less(Vec512 a, Vec512 b, Vec512 x, Vec512 y) { return a < b ? x : y; }
[[RTRAIN_BFLOAT16]] inline Vec512 if_at_most(Vec512 a, Vec512 b, Vec512 x, Vec512 y) { return a <= b ? x : y; }
[[RTRAIN_BFLOAT16]] inline Vec512 if_less(BitsVec512 a, int32_t b, Vec512 x, Vec512 y) {
  return _mm512_mask_mov_ps(y, _mm512_cmplt_epi32_mask(bits_as<__m512i>(a), _mm512_set1_epi32(b)), x);
}

RTRAIN_INLINE Vec lower_half(Vec512 x) { return __builtin_shufflevector(x, x, 0, 1, 2, 3, 4, 5, 6, 7); }
RTRAIN_INLINE Vec upper_half(Vec512 x) { return __builtin_shufflevector(x, x, 8, 9, 10, 11, 12, 13, 14, 15); }
RTRAIN_INLINE float sum_of(Vec512 x) { return sum_of(lower_half(x) + upper_half(x)); }
RTRAIN_INLINE float max_of(Vec512 x) { return max_of(max(lower_half(x), upper_half(x))); }
#endif

// As vectorized(), for a body that takes the lanes. Processors that convert to bfloat16 get the wide ones.
template <typename Body>
void with_widest_vectors(const Body& body) {
#if defined(__x86_64__)
  if (has_avx512_bfloat16()) {
    run_wide(body);
    return;
  }
#endif
  vectorized([&] { body(Whole{}); });
}

}  // namespace rtrain::kernels
