#pragma once

#include <cstdint>

namespace rtrain::kernels {

// A pointer to float32 or bfloat16 elements. Kernels compute in float32 and convert as they load and store, so one
// loop serves both types in any mixture.
struct Floats {
  void* data = nullptr;
  bool is_bfloat16 = false;

  Floats() = default;
  Floats(void* elements, bool holds_bfloat16) : data(elements), is_bfloat16(holds_bfloat16) {}
  Floats(const float* elements) : data(const_cast<float*>(elements)) {}

  explicit operator bool() const { return data != nullptr; }
  Floats operator+(int64_t elements) const {
    return {static_cast<char*>(data) + elements * (is_bfloat16 ? 2 : 4), is_bfloat16};
  }
};

// Rows of adjacent elements, `stride` elements apart.
struct Matrix {
  Floats values;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;

  explicit operator bool() const { return static_cast<bool>(values); }
  Floats operator[](int64_t row) const { return values + row * stride; }
  Matrix block(int64_t row, int64_t height, int64_t column, int64_t width) const {
    return {(*this)[row] + column, height, width, stride};
  }
};

}  // namespace rtrain::kernels
