#pragma once

#include <cstdint>

// What this processor can do with vectors of sixteen floats.
namespace rtrain::kernels {

using Vec512 = float __attribute__((vector_size(64)));
using BitsVec512 = uint32_t __attribute__((vector_size(64)));

#if defined(__x86_64__)
#define RTRAIN_AVX512 [[gnu::target("avx512f,fma")]]
#define RTRAIN_BFLOAT16 gnu::target("avx512f,avx512bw,avx512dq,avx512vl,avx512bf16,fma")
#else
#define RTRAIN_AVX512
#endif

// Both are false if ATEN_CPU_CAPABILITY keeps LibTorch from using AVX-512.
bool has_avx512();
bool has_avx512_bfloat16();

}  // namespace rtrain::kernels
