#include "kernels/cpu/product.h"

#include <algorithm>
#include <cstring>

#include "kernels/cpu/avx512.h"
#include "kernels/cpu/product_share.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/transpose.h"

namespace rtrain::kernels {
namespace {

// A tile of 6 rows by 2 vectors fills the 16 registers of AVX2.
constexpr int64_t kTileRows = 6;
// A block of b stays in the second-level cache while the rows of a pass by.
constexpr int64_t kBlockDepth = 192;
constexpr int64_t kBlockColumns = 256;
constexpr int64_t kPackedRows = 8 * kTileRows;
constexpr int64_t kFloatsPerLine = 16;

int64_t strip_width() { return has_avx512() ? kWidestStrip : 2 * kLanes; }

template <typename V, int Rows, int Vectors>
RTRAIN_INLINE void multiply_tile(Factor a, const float* b, int64_t b_stride, const Product& product) {
  constexpr int64_t kWidth = sizeof(V) / sizeof(float);
  for (int row = 0; row < Rows; ++row) {
    __builtin_prefetch(product.result + row * product.stride + Vectors * kWidth - 1);
  }
  V sums[Rows][Vectors] = {};
#pragma GCC unroll 2
  for (int64_t k = 0; k < product.depth; ++k, a.data += a.column_stride, b += b_stride) {
    V right[Vectors];
    for (int v = 0; v < Vectors; ++v) {
      std::memcpy(&right[v], b + v * kWidth, sizeof(V));
    }
    for (int row = 0; row < Rows; ++row) {
      for (int v = 0; v < Vectors; ++v) {
        sums[row][v] += a.data[row * a.row_stride] * right[v];
      }
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 2
    for (int v = 0; v < Vectors; ++v) {
      V total = sums[row][v];
      if (product.start != nullptr) {
        V start;
        std::memcpy(&start, product.start + row * product.start_stride + v * kWidth, sizeof(V));
        total += start;
      }
      std::memcpy(product.result + row * product.stride + v * kWidth, &total, sizeof(V));
    }
  }
}

// The last columns, when they do not fill a vector.
template <int Rows>
RTRAIN_INLINE void multiply_edge(Factor a, const float* b, int64_t b_stride, const Product& product) {
  float tile[Rows * kLanes];
  multiply_tile<Vec, Rows, 1>(a, b, b_stride, {Rows, kLanes, product.depth, tile, kLanes});
  for (int row = 0; row < Rows; ++row) {
    Vec total = load(tile + row * kLanes);
    if (product.start != nullptr) {
      total += load(product.start + row * product.start_stride, product.columns);
    }
    store(product.result + row * product.stride, total, product.columns);
  }
}

template <typename V, int Rows>
RTRAIN_INLINE void multiply_rows(Factor a, Strips b, const Product& product) {
  if constexpr (Rows > 1) {
    if (product.rows < Rows) {
      multiply_rows<V, Rows - 1>(a, b, product);
      return;
    }
  }
  constexpr int64_t kStrip = 2 * sizeof(V) / sizeof(float);
  int64_t column = 0;
  for (; column + kStrip <= product.columns; column += kStrip) {
    // The next rows of a are fetched bit by bit while these are in use.
    for (int row = 0; row < Rows && a.column_stride == 1 && column < product.depth; ++row) {
      __builtin_prefetch(a.from(Rows + row, column).data);
    }
    multiply_tile<V, Rows, 2>(a, b.from(column).data, b.row_stride, product.block(0, Rows, column, kStrip));
  }
  const float* rest = b.from(column).data;
  if (constexpr int64_t kHalf = kStrip / 2; kHalf > kLanes && column + kHalf <= product.columns) {
    multiply_tile<V, Rows, 1>(a, rest, b.row_stride, product.block(0, Rows, column, kHalf));
    column += kHalf;
    rest += kHalf;
  }
  for (; column + kLanes <= product.columns; column += kLanes, rest += kLanes) {
    multiply_tile<Vec, Rows, 1>(a, rest, b.row_stride, product.block(0, Rows, column, kLanes));
  }
  if (column < product.columns) {
    multiply_edge<Rows>(a, rest, b.row_stride, product.block(0, Rows, column, product.columns - column));
  }
}

template <typename V>
RTRAIN_INLINE void multiply_tiles(Factor a, Strips b, const Product& product) {
  for (int64_t row = 0; row < product.rows; row += kTileRows) {
    multiply_rows<V, kTileRows>(a.from(row, 0), b, product.block(row, product.rows - row, 0, product.columns));
  }
}

RTRAIN_AVX512 void multiply_tiles_avx512(Factor a, Strips b, const Product& product) {
  multiply_tiles<Vec512>(a, b, product);
}

// Where `column` of the first row goes in strips of `width`, a power of two.
RTRAIN_INLINE int64_t packed_place(int64_t column, int64_t depth, int64_t width) {
  return (column & -width) * depth + (column & (width - 1));
}

void pack_rows(Factor b, int64_t depth, int64_t columns, int64_t width, float* buffer) {
  for (int64_t first = 0; first < depth; first += kLanes) {
    const int64_t last = std::min(first + kLanes, depth);
    for_each_vector(columns, [&](int64_t column, auto n) {
      float* strip = buffer + packed_place(column, depth, width);
      for (int64_t k = first; k < last; ++k) {
        __builtin_prefetch(b.from(k + kLanes, column).data);
        store(strip + k * width, load(b.data + k * b.row_stride + column, n));
      }
    });
  }
}

void pack_columns(Factor b, int64_t depth, int64_t columns, int64_t width, float* buffer) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    float* strip = buffer + packed_place(column, depth, width);
    for_each_vector(depth, [&](int64_t k, auto n) {
      Vec block[kLanes];
      for (int i = 0; i < kLanes; ++i) {
        block[i] = column + i < columns ? load(b.data + (column + i) * b.column_stride + k, n) : Vec{};
      }
      transpose(block);
      for (int64_t i = 0; i < n; ++i) {
        store(strip + (k + i) * width, block[i]);
      }
    });
  }
}

// A transposed left factor would touch a new cache line for each term, so its tiles are copied to be contiguous.
void pack_tiles(Factor a, int64_t rows, int64_t depth, float* buffer) {
  for (int64_t k = 0; k < depth; ++k) {
    const float* from = a.data + k * a.column_stride;
    for (int64_t row = 0; row <= rows; row += kFloatsPerLine) {
      __builtin_prefetch(a.from(row, k + kLanes).data);
    }
    int64_t row = 0;
    for (; row + kTileRows <= rows; row += kTileRows) {
      std::memcpy(buffer + row * depth + k * kTileRows, from + row, kTileRows * sizeof(float));
    }
    std::copy(from + row, from + rows, buffer + row * depth + k * kTileRows);
  }
}

void multiply_block(Factor a, Strips b, const Product& product) {
  if (a.column_stride == 1) {
    multiply_small(a, b, product);
    return;
  }
  thread_local Scratch scratch;
  float* tiles = scratch.reserve(kPackedRows * kBlockDepth);
  for (int64_t first = 0; first < product.rows; first += kPackedRows) {
    const int64_t rows = std::min(kPackedRows, product.rows - first);
    pack_tiles(a.from(first, 0), rows, product.depth, tiles);
    for (int64_t row = 0; row < rows; row += kTileRows) {
      multiply_small({tiles + row * product.depth, 1, kTileRows}, b,
                     product.block(first + row, std::min(kTileRows, rows - row), 0, product.columns));
    }
  }
}

void multiply_blocks(Factor a, Factor b, const Product& product) {
  thread_local Scratch scratch;
  float* buffer = scratch.reserve(kBlockDepth * kBlockColumns);
  const int64_t width = part_size(product.columns, ceil_div(product.columns, kBlockColumns), strip_width());
  const int64_t depth = part_size(product.depth, ceil_div(product.depth, kBlockDepth), kLanes);
  for (int64_t column = 0; column < product.columns; column += width) {
    Product block = product.block(0, product.rows, column, std::min(width, product.columns - column));
    for (int64_t k = 0; k < product.depth; k += depth) {
      block.depth = std::min(depth, product.depth - k);
      multiply_block(a.from(0, k), pack(b.from(k, column), block.depth, block.columns, buffer), block);
      block = block.added();
    }
  }
}

}  // namespace

#if defined(__x86_64__)
bool beats_library() { return __builtin_cpu_is("amd") && has_avx2(); }
#else
bool beats_library() { return false; }
#endif

bool skipping_zeros_pays() { return !has_avx512(); }

Strips pack(Factor b, int64_t depth, int64_t columns, float* buffer) {
  const int64_t width = strip_width();
  vectorized([=] {
    if (b.column_stride == 1) {
      pack_rows(b, depth, columns, width, buffer);
    } else {
      pack_columns(b, depth, columns, width, buffer);
    }
  });
  return {buffer, width, depth};
}

void multiply_small(Factor a, Strips b, const Product& product) {
  if (has_avx512()) {
    multiply_tiles_avx512(a, b, product);
  } else {
    vectorized([&] { multiply_tiles<Vec>(a, b, product); });
  }
}

void multiply(Factor a, Factor b, const Product& product) {
  for_each_share({product.rows, product.columns}, product.depth, {kTileRows, strip_width()},
                 [&](int64_t row, int64_t height, int64_t column, int64_t width) {
                   multiply_blocks(a.from(row, 0), b.from(0, column), product.block(row, height, column, width));
                 });
}

}  // namespace rtrain::kernels
