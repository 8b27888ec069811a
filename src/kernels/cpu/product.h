#pragma once

#include <cstdint>

// Matrix products in float32, blocked for registers and caches after Goto and van de Geijn (2008).
namespace rtrain::kernels {

// A matrix in which one of the two strides is 1.
template <typename Element>
struct Strided {
  const Element* data;
  int64_t row_stride;
  int64_t column_stride = 1;

  Strided transposed() const { return {data, column_stride, row_stride}; }
  Strided from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};
using Factor = Strided<float>;

// A right factor, read in strips of a few columns. Its rows must be readable up to a multiple of 8 columns. A matrix
// with contiguous rows is {data, stride}; pack() makes each strip contiguous.
struct Strips {
  const float* data;
  int64_t row_stride;
  // The strip that starts at column j is at data + j * spacing.
  int64_t spacing = 1;

  Strips from(int64_t column) const { return {data + column * spacing, row_stride, spacing}; }
};

// Strips start at every multiple of this.
constexpr int64_t kWidestStrip = 32;

// result [rows, columns] = start + a [rows, depth] * b [depth, columns].
struct Product {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  float* result;
  int64_t stride;
  // Null for zeros; a bias with a stride of 0; or the result itself.
  const float* start = nullptr;
  int64_t start_stride = 0;

  Product added() const { return {rows, columns, depth, result, stride, result, stride}; }
  Product block(int64_t row, int64_t height, int64_t column, int64_t width) const {
    const float* block_start = start == nullptr ? nullptr : start + row * start_stride + column;
    return {height, width, depth, result + row * stride + column, stride, block_start, start_stride};
  }
};

// `buffer` has room for `depth` rows of `columns` rounded up to kWidestStrip.
Strips pack(Factor b, int64_t depth, int64_t columns, float* buffer);

// Whether multiply() should be used rather than ATen's product. MKL is tuned for Intel's processors only.
bool beats_library();
// Whether multiply_sparse() is worth it after a relu. With AVX-512 the dense product is quicker up to 70% of zeros.
bool skipping_zeros_pays();

// On this thread, for factors that fit in the cache.
void multiply_small(Factor a, Strips b, const Product& product);

// On all threads, for any sizes with a depth of at least 1. The number of threads does not change the result.
void multiply(Factor a, Factor b, const Product& product);

// The same, in a time proportional to the elements of `a` that are not zero: quicker for up to two thirds of them, as
// after a relu. With `transposed`, the result is stored as [columns, rows], and there is no start.
void multiply_sparse(Factor a, Factor b, const Product& product, bool transposed);

}  // namespace rtrain::kernels
