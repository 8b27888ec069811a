#include "kernels/cpu/bfloat16_product.h"

#include <algorithm>
#include <stdexcept>

#include "kernels/cpu/product_share.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/wide_vectors.h"

#if defined(__x86_64__)
#include <immintrin.h>

// The instruction multiplies pairs of neighbours in depth. So rows of a and columns of b alike, called lines here, are
// copied to panels: for each pair of depths, one vector with that pair of 16 lines.
namespace rtrain::kernels {
namespace {

constexpr int64_t kPanelLines = 16;
// 24 sums, three vectors of b and a pair of a fit the 32 registers.
constexpr int64_t kTileRows = 8;
constexpr int64_t kTilePanels = 3;
// A panel of a stays in the first-level cache, and a block of b in the second.
constexpr int64_t kBlockDepth = 512;
constexpr int64_t kBlockElements = 256 * kBlockDepth;
// Whole cache lines of a transposed left factor.
constexpr int64_t kPackedRows = 4 * kPanelLines;

using Pairs = int32_t __attribute__((vector_size(64)));
using Halves = int16_t __attribute__((vector_size(64)));

// A pair takes the room of a float.
struct Panels {
  Panels(Scratch& scratch, int64_t lines, int64_t depth)
      : pairs(ceil_div(depth, 2)),
        // An odd number of cache lines spreads the panels over the cache's sets.
        spacing(round_up(pairs, kPanelLines) + 1),
        data(reinterpret_cast<Pairs*>(scratch.reserve(round_up(lines, 2 * kPanelLines) * spacing))) {}

  Pairs* at(int64_t line) const { return data + line / kPanelLines * spacing; }

  int64_t pairs;
  int64_t spacing;
  Pairs* data;
};

constexpr uint32_t lowest_bits(int64_t count) { return (uint64_t{1} << std::clamp<int64_t>(count, 0, 32)) - 1; }

// Up to 32 elements, and zeros after them.
[[RTRAIN_BFLOAT16]] RTRAIN_INLINE Halves load_elements(const uint16_t* from, int64_t count) {
  return bits_as<Halves>(_mm512_maskz_loadu_epi16(lowest_bits(count), from));
}

// Interleaves the first eight vectors with the last eight. Doing that four times transposes the matrix.
[[RTRAIN_BFLOAT16]] RTRAIN_INLINE void riffle(const Pairs (&x)[kPanelLines], Pairs (&y)[kPanelLines]) {
#pragma GCC unroll 8
  for (int i = 0; i < 8; ++i) {
    y[2 * i] = __builtin_shufflevector(x[i], x[i + 8], 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    y[2 * i + 1] =
        __builtin_shufflevector(x[i], x[i + 8], 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
  }
}

[[RTRAIN_BFLOAT16]] void pack_contiguous_lines(Bfloat16Factor x, int64_t lines, int64_t depth, const Panels& panels) {
  for (int64_t first = 0; first < lines; first += kPanelLines) {
    Pairs* to = panels.at(first);
    for (int64_t k = 0; k < depth; k += 2 * kPanelLines, to += kPanelLines) {
      Pairs square[kPanelLines];
      Pairs other[kPanelLines];
#pragma GCC unroll 16
      for (int i = 0; i < kPanelLines; ++i) {
        __builtin_prefetch(x.from(first + kPanelLines + i, k).data, 0, 2);
        square[i] = first + i < lines ? bits_as<Pairs>(load_elements(x.from(first + i, k).data, depth - k)) : Pairs{};
      }
      riffle(square, other);
      riffle(other, square);
      riffle(square, other);
      riffle(other, square);
#pragma GCC unroll 16
      for (int i = 0; i < kPanelLines; ++i) {
        to[i] = square[i];
      }
    }
  }
}

[[RTRAIN_BFLOAT16]] void pack_adjacent_lines(Bfloat16Factor x, int64_t lines, int64_t depth, const Panels& panels) {
  constexpr int64_t kAhead = 16;
  for (int64_t k = 0; k < depth; k += 2) {
    Pairs* to = panels.data + k / 2;
    for (int64_t first = 0; first < lines; first += 2 * kPanelLines, to += 2 * panels.spacing) {
      __builtin_prefetch(x.from(first, k + kAhead).data);
      __builtin_prefetch(x.from(first, k + kAhead + 1).data);
      const Halves even = load_elements(x.from(first, k).data, lines - first);
      const Halves odd = k + 1 < depth ? load_elements(x.from(first, k + 1).data, lines - first) : Halves{};
      to[0] = bits_as<Pairs>(__builtin_shufflevector(even, odd, 0, 32, 1, 33, 2, 34, 3, 35, 4, 36, 5, 37, 6, 38, 7, 39,
                                                     8, 40, 9, 41, 10, 42, 11, 43, 12, 44, 13, 45, 14, 46, 15, 47));
      to[panels.spacing] =
          bits_as<Pairs>(__builtin_shufflevector(even, odd, 16, 48, 17, 49, 18, 50, 19, 51, 20, 52, 21, 53, 22, 54, 23,
                                                 55, 24, 56, 25, 57, 26, 58, 27, 59, 28, 60, 29, 61, 30, 62, 31, 63));
    }
  }
}

// The rows of `x` are the lines.
Panels pack_lines(Bfloat16Factor x, int64_t lines, int64_t depth, Scratch& scratch) {
  const Panels panels(scratch, lines, depth);
  (x.column_stride == 1 ? pack_contiguous_lines : pack_adjacent_lines)(x, lines, depth, panels);
  return panels;
}

template <int Count>
[[RTRAIN_BFLOAT16]] void multiply_tile(const int32_t* a, const Pairs* b, const Panels& panels, Matrix start,
                                       Matrix result) {
  for (int64_t row = 0; row < result.rows; ++row) {
    for (int v = 0; v < Count; ++v) {
      __builtin_prefetch((result[row] + (v * kPanelLines + kPanelLines - 1)).data);
    }
  }
  __m512 sums[kTileRows][Count] = {};
  const int64_t spacing = panels.spacing;
  for (const Pairs* end = b + panels.pairs; b < end; a += kPanelLines, ++b) {
#pragma GCC unroll 8
    for (int row = 0; row < kTileRows; ++row) {
      const auto left = bits_as<__m512bh>(_mm512_set1_epi32(a[row]));
#pragma GCC unroll 3
      for (int v = 0; v < Count; ++v) {
        sums[row][v] = _mm512_dpbf16_ps(sums[row][v], left, bits_as<__m512bh>(b[v * spacing]));
      }
    }
  }
  const WidePart last_lanes(result.columns - (Count - 1) * kPanelLines);
#pragma GCC unroll 8
  for (int row = 0; row < kTileRows; ++row) {
#pragma GCC unroll 3
    for (int v = 0; v < Count; ++v) {
      if (row < result.rows) {
        const WidePart lanes = v + 1 == Count ? last_lanes : WidePart();
        const Vec512 sum = sums[row][v];
        store(result[row] + v * kPanelLines, start ? sum + load(start[row] + v * kPanelLines, lanes) : sum, lanes);
      }
    }
  }
}

Matrix block_of(Matrix x, int64_t row, int64_t height, int64_t column, int64_t width) {
  return x ? x.block(row, height, column, width) : x;
}

void multiply_panels(const Panels& a, const Panels& b, Matrix start, Matrix result) {
  for (int64_t row = 0; row < result.rows; row += kTileRows) {
    const int32_t* left = reinterpret_cast<const int32_t*>(a.at(row)) + row % kPanelLines;
    const int64_t height = std::min(kTileRows, result.rows - row);
    for (int64_t column = 0, count = 0; column < result.columns; column += count * kPanelLines) {
      // A tile of one panel would wait for its own sums.
      const int64_t remaining = ceil_div(result.columns - column, kPanelLines);
      count = remaining == kTilePanels + 1 ? 2 : std::min(remaining, kTilePanels);
      const int64_t width = std::min(count * kPanelLines, result.columns - column);
      constexpr decltype(&multiply_tile<1>) kTiles[] = {multiply_tile<1>, multiply_tile<2>, multiply_tile<3>};
      kTiles[count - 1](left, b.at(column), b, block_of(start, row, height, column, width),
                        result.block(row, height, column, width));
    }
  }
}

void multiply_block(Bfloat16Factor a, Bfloat16Factor b, int64_t depth, Matrix start, Matrix result) {
  thread_local Scratch left_scratch;
  thread_local Scratch right_scratch;
  const Panels right = pack_lines(b.transposed(), result.columns, depth, right_scratch);
  const int64_t step = a.column_stride == 1 ? kPanelLines : kPackedRows;
  for (int64_t row = 0; row < result.rows; row += step) {
    const int64_t height = std::min(step, result.rows - row);
    multiply_panels(pack_lines(a.from(row, 0), height, depth, left_scratch), right,
                    block_of(start, row, height, 0, result.columns), result.block(row, height, 0, result.columns));
  }
}

// For columns that fit one block.
void multiply_through_depth(Bfloat16Factor a, Bfloat16Factor b, int64_t depth, int64_t step, Matrix start,
                            Matrix result) {
  thread_local Scratch scratch;
  Matrix sums = result;
  if (!result.values.is_float32() && depth > step) {
    const int64_t stride = round_up(result.columns, kPanelLines);
    sums = {scratch.reserve(result.rows * stride), result.rows, result.columns, stride};
  }
  for (int64_t k = 0; k < depth; k += step) {
    multiply_block(a.from(0, k), b.from(k, 0), std::min(step, depth - k), k == 0 ? start : sums,
                   k + step < depth ? sums : result);
  }
}

}  // namespace

bool multiplies_bfloat16() { return has_avx512_bfloat16(); }
bool has_matrix_unit() { return __builtin_cpu_supports("amx-bf16"); }

void multiply(Bfloat16Factor a, Bfloat16Factor b, int64_t depth, Matrix start, Matrix result) {
  const int64_t step = part_size(depth, ceil_div(depth, kBlockDepth), 2 * kPanelLines);
  const auto multiply_share = [&](int64_t row, int64_t height, int64_t first, int64_t columns) {
    const int64_t most = part_size(columns, ceil_div(columns * step, kBlockElements), 2 * kPanelLines);
    for (int64_t column = first; column < first + columns; column += most) {
      const int64_t width = std::min(most, first + columns - column);
      multiply_through_depth(a.from(row, 0), b.from(0, column), depth, step,
                             block_of(start, row, height, column, width), result.block(row, height, column, width));
    }
  };
  for_each_share({result.rows, result.columns}, depth, {kTileRows, 2 * kPanelLines}, multiply_share);
}

}  // namespace rtrain::kernels
#else
namespace rtrain::kernels {

bool multiplies_bfloat16() { return false; }
bool has_matrix_unit() { return false; }
void multiply(Bfloat16Factor, Bfloat16Factor, int64_t, Matrix, Matrix) {
  throw std::logic_error("this processor does not multiply bfloat16");
}

}  // namespace rtrain::kernels
#endif
