#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "kernels/cpu/packed_product.h"
#include "kernels/cpu/product_share.h"
#include "kernels/cpu/simd.h"

// How a product with packed weights is cut into tiles that fit the registers. A `Kernel` computes one tile:
//   kRows, kSums   the most rows of a tile, and the most rows times strips
//   product        the whole task
//   tile<Rows, Strips>(row, strip, prefetch)
namespace rtrain::kernels {

#if defined(__x86_64__)
#define RTRAIN_AVX2 [[gnu::target("avx2,fma")]]
#else
#define RTRAIN_AVX2
inline bool has_avx2() { return false; }
#endif

// Fetches the next weights into the cache, a little with each line of the present ones, so that memory never idles.
struct WeightPrefetch {
  const char* next;
  int64_t step;

  RTRAIN_INLINE void advance() {
    __builtin_prefetch(next, 0, 2);
    next += step;
  }
};

template <typename V>
constexpr int kVectorsPerStrip = PackedWeights::kLineBytes / sizeof(V);

template <typename V>
RTRAIN_INLINE V load_vector(const void* from) {
  V x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

// One row of a tile that reaches beyond the last column.
void finish_last_columns(const PackedProduct& product, int64_t row, int64_t column, const float* sums);

// Adds the bias and the residual to the sums of a tile, and stores them.
template <typename V, int Rows, int Vectors>
RTRAIN_INLINE void finish_tile(const PackedProduct& product, int64_t first_row, int64_t strip,
                               const V (&sums)[Rows][Vectors]) {
  constexpr int64_t kWidth = sizeof(V) / sizeof(float);
  const int64_t columns = product.weights.columns;
  const int64_t first = strip * PackedWeights::kStripColumns;
#pragma GCC unroll 1
  for (int row = 0; row < Rows; ++row) {
    if (first + Vectors * kWidth > columns) [[unlikely]] {
      finish_last_columns(product, first_row + row, first, reinterpret_cast<const float*>(sums[row]));
      continue;
    }
    const int64_t place = (first_row + row) * columns + first;
    for (int v = 0; v < Vectors; ++v) {
      V total = sums[row][v];
      if (product.bias != nullptr) {
        total += load_vector<V>(product.bias + first + v * kWidth);
      }
      if (product.residual != nullptr) {
        total += load_vector<V>(product.residual + place + v * kWidth);
      }
      std::memcpy(product.result + place + v * kWidth, &total, sizeof total);
    }
  }
}

RTRAIN_INLINE void prefetch_result(const PackedProduct& product, int64_t first_row, int rows, int64_t strip,
                                   int strips) {
  for (int row = 0; row < rows; ++row) {
    for (int s = 0; s < strips; ++s) {
      __builtin_prefetch(product.result + (first_row + row) * product.weights.columns +
                         (strip + s + 1) * PackedWeights::kStripColumns - 1);
    }
  }
}

// With few rows a tile takes several strips: it needs enough separate sums to keep the processor busy.
template <typename Kernel, int Rows = Kernel::kRows>
RTRAIN_INLINE void multiply_tile_row(const Kernel& kernel, int64_t row, int64_t rows, int64_t strip, int64_t end,
                                     WeightPrefetch& prefetch) {
  if constexpr (Rows > 1) {
    if (rows < Rows) {
      multiply_tile_row<Kernel, Rows - 1>(kernel, row, rows, strip, end, prefetch);
      return;
    }
  }
  constexpr int kStrips = Kernel::kSums / Rows >= 4 ? 4 : Kernel::kSums / Rows >= 2 ? 2 : 1;
  if constexpr (kStrips > 1) {
    for (; strip + kStrips <= end; strip += kStrips) {
      prefetch_result(kernel.product, row, Rows, strip, kStrips);
      kernel.template tile<Rows, kStrips>(row, strip, prefetch);
    }
  }
  for (; strip < end; ++strip) {
    prefetch_result(kernel.product, row, Rows, strip, 1);
    kernel.template tile<Rows, 1>(row, strip, prefetch);
  }
}

// A few strips at a time meet all the rows, which should fit the second-level cache.
template <typename Kernel>
RTRAIN_INLINE void multiply_in_tiles(const Kernel& kernel, const PackedWeights& weights, int64_t first_row,
                                     int64_t rows, int64_t first_strip, int64_t end) {
  constexpr int64_t kBytesAtOnce = 64 << 10;
  const int64_t tiles = ceil_div(rows, Kernel::kRows);
  const int64_t unit = tiles == 1 || Kernel::kSums > Kernel::kRows ? 4 : 1;
  const int64_t strips = round_up(std::max<int64_t>(kBytesAtOnce / weights.strip_bytes(), 1), unit);
  // The processor follows four streams by itself, and faster without help.
  const bool reads_four_strips = rows <= Kernel::kSums / 4;
  for (int64_t strip = first_strip; strip < end; strip += strips) {
    const int64_t next = std::min(strip + strips, end);
    WeightPrefetch prefetch{weights.lines + next * weights.strip_bytes(),
                            next == end || reads_four_strips ? 0 : ceil_div(PackedWeights::kLineBytes, tiles)};
    for (int64_t tile = 0; tile < tiles; ++tile) {
      const int64_t begin = rows * tile / tiles;
      multiply_tile_row(kernel, first_row + begin, rows * (tile + 1) / tiles - begin, strip, next, prefetch);
    }
  }
}

// Calls body(row, rows, first strip, end strip) on all threads, for blocks whose rows of x take about `row_bytes` each.
template <typename Body>
void for_each_packed_block(const PackedProduct& product, int64_t row_bytes, const Body& body) {
  constexpr int64_t kBytesOfRows = 256 << 10;
  constexpr int64_t kLeastRows = 48;
  constexpr int64_t kStripColumns = PackedWeights::kStripColumns;
  // Sharing by columns makes each thread fetch all rows, half of them from the other core, and perhaps round them.
  constexpr Extent kOverhead{8, 32};
  const int64_t most_rows = std::max(kBytesOfRows / row_bytes, kLeastRows);
  for_each_share(
      {product.rows, product.weights.columns}, product.weights.depth, {1, 4 * kStripColumns},
      [&](int64_t row, int64_t height, int64_t column, int64_t width) {
        const int64_t blocks = ceil_div(height, most_rows);
        for (int64_t block = 0; block < blocks; ++block) {
          const int64_t begin = height * block / blocks;
          body(row + begin, height * (block + 1) / blocks - begin, column / kStripColumns,
               ceil_div(column + width, kStripColumns));
        }
      },
      kOverhead);
}

void multiply_int8(const PackedProduct& product);

}  // namespace rtrain::kernels
