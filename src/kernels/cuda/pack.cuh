#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "kernels/matrix.h"
#include "kernels/tiles.h"

// A thread moves kPack adjacent elements at a time, by 16-byte loads and stores, and computes on them in float32.
// The functions take the address of the first element and `count`, the number of elements from there to the end of the
// row. It may be more than kPack, or 0 or less. A short or unaligned pack is moved element by element.
namespace rtrain::kernels::cuda {

// Calls body(T{}) for the element type T. It picks the instance of a kernel:
//   with_element_type(type, [&]<typename T>(T) { launch("name", kernel<T>, ...); });
template <typename Body>
void with_element_type(FloatType type, const Body& body) {
  switch (type) {
    case FloatType::float32:
      return body(float{});
    case FloatType::bfloat16:
      return body(__nv_bfloat16{});
    case FloatType::float16:
      return body(__half{});
  }
}

// The address of an element of a matrix of Ts.
template <typename T>
__device__ __forceinline__ T* element(const Matrix& matrix, int64_t row, int64_t column = 0) {
  return static_cast<T*>(matrix.values.data) + row * matrix.stride + column;
}

__device__ __forceinline__ float to_float(float x) { return x; }
__device__ __forceinline__ float to_float(__nv_bfloat16 x) { return __bfloat162float(x); }
__device__ __forceinline__ float to_float(__half x) { return __half2float(x); }

template <typename T>
__device__ __forceinline__ T from_float(float x) {
  if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    return __float2bfloat16_rn(x);
  } else if constexpr (std::is_same_v<T, __half>) {
    return __float2half_rn(x);
  } else {
    return x;
  }
}

template <typename To, typename From>
__device__ __forceinline__ To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

// It stays in registers as long as the loops over it are unrolled.
struct Pack {
  float values[kPack];

  __device__ __forceinline__ float& operator[](int i) { return values[i]; }
  __device__ __forceinline__ float operator[](int i) const { return values[i]; }
};

// The pack of value(0), value(1), ...
template <typename Value>
__device__ __forceinline__ Pack make_pack(const Value& value) {
  Pack pack;
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    pack[i] = value(i);
  }
  return pack;
}

__device__ __forceinline__ Pack filled(float value) {
  return make_pack([&](int) { return value; });
}

// The first `count` elements, followed by `rest`.
__device__ __forceinline__ Pack first_of(const Pack& pack, int count, float rest = 0) {
  return count >= kPack ? pack : make_pack([&](int i) { return i < count ? pack[i] : rest; });
}

__device__ __forceinline__ Pack operator+(const Pack& a, const Pack& b) {
  return make_pack([&](int i) { return a[i] + b[i]; });
}
__device__ __forceinline__ Pack operator-(const Pack& a, const Pack& b) {
  return make_pack([&](int i) { return a[i] - b[i]; });
}
__device__ __forceinline__ Pack operator*(const Pack& a, const Pack& b) {
  return make_pack([&](int i) { return a[i] * b[i]; });
}
__device__ __forceinline__ Pack operator+(const Pack& a, float b) { return a + filled(b); }
__device__ __forceinline__ Pack operator-(const Pack& a, float b) { return a - filled(b); }
__device__ __forceinline__ Pack operator*(const Pack& a, float b) { return a * filled(b); }
__device__ __forceinline__ void operator+=(Pack& a, const Pack& b) { a = a + b; }
__device__ __forceinline__ void operator*=(Pack& a, const Pack& b) { a = a * b; }

__device__ __forceinline__ float sum_of(const Pack& x) {
  return ((x[0] + x[1]) + (x[2] + x[3])) + ((x[4] + x[5]) + (x[6] + x[7]));
}

// It passes over nan.
__device__ __forceinline__ float max_of(const Pack& x) {
  return fmaxf(fmaxf(fmaxf(x[0], x[1]), fmaxf(x[2], x[3])), fmaxf(fmaxf(x[4], x[5]), fmaxf(x[6], x[7])));
}

// A pack as it lies in memory. A thread waits for a load only when it uses the result, so one that fetches several
// packs before it unpacks the first has all of them in flight.
template <typename T>
struct Stored {
  static constexpr int kWords = kPack * sizeof(T) / 4;
  uint32_t words[kWords];
};

__device__ __forceinline__ bool is_whole_pack(const void* address, int count) {
  return count >= kPack && reinterpret_cast<uintptr_t>(address) % 16 == 0;
}

// Elements past `count` are zeros.
template <typename T>
__device__ __forceinline__ Stored<T> fetch(const T* address, int count) {
  Stored<T> stored;
  if (is_whole_pack(address, count)) {
#pragma unroll
    for (int i = 0; i < Stored<T>::kWords; i += 4) {
      const uint4 words = reinterpret_cast<const uint4*>(address)[i / 4];
      stored.words[i] = words.x;
      stored.words[i + 1] = words.y;
      stored.words[i + 2] = words.z;
      stored.words[i + 3] = words.w;
    }
    return stored;
  }
#pragma unroll
  for (int i = 0; i < Stored<T>::kWords; ++i) {
    if constexpr (sizeof(T) == 4) {
      stored.words[i] = i < count ? same_bits<uint32_t>(address[i]) : 0;
    } else {
      const uint32_t low = 2 * i < count ? same_bits<uint16_t>(address[2 * i]) : 0;
      const uint32_t high = 2 * i + 1 < count ? same_bits<uint16_t>(address[2 * i + 1]) : 0;
      stored.words[i] = low | high << 16;
    }
  }
  return stored;
}

// One element, as it lies in memory.
template <typename T>
__device__ __forceinline__ T stored_element(const Stored<T>& stored, int i) {
  if constexpr (sizeof(T) == 4) {
    return same_bits<T>(stored.words[i]);
  } else {
    return same_bits<T>(static_cast<uint16_t>(stored.words[i / 2] >> (i % 2 * 16)));
  }
}

template <typename T>
__device__ __forceinline__ Pack unpack(const Stored<T>& stored) {
  return make_pack([&](int i) {
    if constexpr (std::is_same_v<T, __nv_bfloat16>) {
      // A bfloat16 is the upper half of a float32, so each takes one instruction.
      return same_bits<float>(i % 2 == 0 ? stored.words[i / 2] << 16 : stored.words[i / 2] & 0xffff0000U);
    } else {
      return to_float(stored_element(stored, i));
    }
  });
}

// Rounds to the nearest Ts.
template <typename T>
__device__ __forceinline__ Stored<T> rounded(const Pack& pack) {
  Stored<T> stored;
#pragma unroll
  for (int i = 0; i < Stored<T>::kWords; ++i) {
    if constexpr (std::is_same_v<T, __nv_bfloat16>) {
      stored.words[i] = same_bits<uint32_t>(__floats2bfloat162_rn(pack[2 * i], pack[2 * i + 1]));
    } else if constexpr (std::is_same_v<T, __half>) {
      stored.words[i] = same_bits<uint32_t>(__floats2half2_rn(pack[2 * i], pack[2 * i + 1]));
    } else {
      stored.words[i] = same_bits<uint32_t>(pack[i]);
    }
  }
  return stored;
}

template <typename T>
__device__ __forceinline__ void store(T* address, const Stored<T>& stored, int count) {
  if (is_whole_pack(address, count)) {
#pragma unroll
    for (int i = 0; i < Stored<T>::kWords; i += 4) {
      reinterpret_cast<uint4*>(address)[i / 4] =
          uint4{stored.words[i], stored.words[i + 1], stored.words[i + 2], stored.words[i + 3]};
    }
    return;
  }
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    if (i < count) {
      address[i] = stored_element(stored, i);
    }
  }
}

template <typename T>
__device__ __forceinline__ void store(T* address, const Pack& pack, int count) {
  store(address, rounded<T>(pack), count);
}

template <typename T>
__device__ __forceinline__ Pack load(const T* address, int count) {
  return unpack(fetch(address, count));
}

// For operands whose type is known only at run time, such as a bias that a thread loads once.
__device__ __forceinline__ Pack load(Floats address, int count) {
  if (address.is_float32()) {
    return load(static_cast<const float*>(address.data), count);
  }
  return address.type == FloatType::bfloat16 ? load(static_cast<const __nv_bfloat16*>(address.data), count)
                                             : load(static_cast<const __half*>(address.data), count);
}

__device__ __forceinline__ void store(Floats address, const Pack& pack, int count) {
  if (address.is_float32()) {
    store(static_cast<float*>(address.data), pack, count);
  } else if (address.type == FloatType::bfloat16) {
    store(static_cast<__nv_bfloat16*>(address.data), pack, count);
  } else {
    store(static_cast<__half*>(address.data), pack, count);
  }
}

// The pack from `column` on of a vector that may be null, which gives zeros.
__device__ __forceinline__ Pack load_optional(Floats vector, int64_t column, int count) {
  return vector ? load(vector + column, count) : Pack{};
}

}  // namespace rtrain::kernels::cuda
