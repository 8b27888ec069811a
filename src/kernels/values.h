#pragma once

#include <cstdint>

namespace rtrain::kernels {

// A pointer to float32 or bfloat16 elements. Kernels compute in float32 and convert as they load and store, so one
// loop serves both types in any mixture.
struct Values {
  void* data = nullptr;
  bool narrow = false;

  Values() = default;
  Values(void* elements, bool is_narrow) : data(elements), narrow(is_narrow) {}
  Values(const float* elements) : data(const_cast<float*>(elements)) {}

  explicit operator bool() const { return data != nullptr; }
  Values operator+(int64_t elements) const { return {static_cast<char*>(data) + elements * (narrow ? 2 : 4), narrow}; }
};

// Rows of adjacent elements, `stride` elements apart.
struct Matrix {
  Values values;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;

  explicit operator bool() const { return static_cast<bool>(values); }
  Values operator[](int64_t row) const { return values + row * stride; }
  Matrix block(int64_t row, int64_t height, int64_t column, int64_t width) const {
    return {(*this)[row] + column, height, width, stride};
  }
};

}  // namespace rtrain::kernels
