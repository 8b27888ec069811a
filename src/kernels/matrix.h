#pragma once

#include <cstdint>

#include "kernels/host_device.h"

namespace rtrain::kernels {

// Only the CUDA kernels take float16.
enum class FloatType : uint8_t { float32, bfloat16, float16 };

// A pointer to elements of one of these types. Kernels compute in float32 and convert as they load and store, so one
// loop serves all types in any mixture.
struct Floats {
  void* data = nullptr;
  FloatType type = FloatType::float32;

  Floats() = default;
  RTRAIN_HOST_DEVICE Floats(void* elements, FloatType element_type) : data(elements), type(element_type) {}
  RTRAIN_HOST_DEVICE Floats(const float* elements) : data(const_cast<float*>(elements)) {}

  RTRAIN_HOST_DEVICE bool is_float32() const { return type == FloatType::float32; }
  RTRAIN_HOST_DEVICE int element_size() const { return is_float32() ? 4 : 2; }
  RTRAIN_HOST_DEVICE explicit operator bool() const { return data != nullptr; }
  RTRAIN_HOST_DEVICE Floats operator+(int64_t elements) const {
    return {static_cast<char*>(data) + elements * element_size(), type};
  }
};

// Rows of adjacent elements, `stride` elements apart.
struct Matrix {
  Floats values;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;

  RTRAIN_HOST_DEVICE explicit operator bool() const { return static_cast<bool>(values); }
  RTRAIN_HOST_DEVICE Floats operator[](int64_t row) const { return values + row * stride; }
  RTRAIN_HOST_DEVICE Matrix block(int64_t row, int64_t height, int64_t column, int64_t width) const {
    return {(*this)[row] + column, height, width, stride};
  }
};

}  // namespace rtrain::kernels
