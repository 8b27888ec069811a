#pragma once

// Vectors of sixteen floats, for matrix products. The other loops wait for memory and gain little from them.
namespace rtrain::kernels {

using Vec512 = float __attribute__((vector_size(64)));

#if defined(__x86_64__)
#define RTRAIN_AVX512 [[gnu::target("avx512f,fma")]]
inline bool has_avx512() { return __builtin_cpu_supports("avx512f"); }
#else
#define RTRAIN_AVX512
inline bool has_avx512() { return false; }
#endif

}  // namespace rtrain::kernels
