#pragma once

// CUDA's vector types, with its alignments.

// NOLINTBEGIN(bugprone-macro-parentheses)
#define RTRAIN_VECTOR_TYPES(name, T)                                            \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
  struct name##3 { T x, y, z; };                                                \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                    \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }            \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
// NOLINTEND(bugprone-macro-parentheses)

RTRAIN_VECTOR_TYPES(uchar, unsigned char)
RTRAIN_VECTOR_TYPES(short, short)
RTRAIN_VECTOR_TYPES(ushort, unsigned short)
RTRAIN_VECTOR_TYPES(int, int)
RTRAIN_VECTOR_TYPES(uint, unsigned)
RTRAIN_VECTOR_TYPES(longlong, long long)
RTRAIN_VECTOR_TYPES(ulonglong, unsigned long long)
RTRAIN_VECTOR_TYPES(float, float)
RTRAIN_VECTOR_TYPES(double, double)

#undef RTRAIN_VECTOR_TYPES

struct dim3 {
  constexpr dim3(unsigned size_x = 1, unsigned size_y = 1, unsigned size_z = 1) noexcept
      : x(size_x), y(size_y), z(size_z) {}

  unsigned x, y, z;
};
