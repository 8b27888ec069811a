#include <algorithm>
#include <bit>
#include <cstdint>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/product.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/transpose.h"

// Each element of a that is not zero adds a multiple of a row of b to a row of the result. That takes a load for each
// multiplication, so b is cut into squares that stay in the first-level cache.
namespace rtrain::kernels {
namespace {

// One bit for each row of a square.
constexpr int64_t kSide = 64;
constexpr int64_t kVectors = kSide / kLanes;
// The sums of a block stay in the second-level cache.
constexpr int64_t kBlockRows = 192;
constexpr int64_t kBlockColumns = 4 * kSide;

void copy(Factor from, int64_t rows, int64_t columns, float* to, int64_t stride) {
  if (from.column_stride == 1) {
    for (int64_t row = 0; row < rows; ++row) {
      for_each_vector(columns,
                      [&](int64_t i, auto n) { store(to + row * stride + i, load(from.from(row, i).data, n), n); });
    }
    return;
  }
  for_each_vector(columns, [&](int64_t column, auto width) {
    for_each_vector(rows, [&](int64_t row, auto height) {
      Vec block[kLanes];
      for (int i = 0; i < kLanes; ++i) {
        block[i] = i < width ? load(from.from(row, column + i).data, height) : Vec{};
      }
      transpose(block);
      for (int i = 0; i < height; ++i) {
        store(to + (row + i) * stride + column, block[i], width);
      }
    });
  });
}

// Bit i tells whether x[i] is other than zero, for i below `count`.
uint64_t nonzero_bits(const float* x, int64_t count) {
  constexpr BitsVec kLaneBits = {1, 2, 4, 8, 16, 32, 64, 128};
  BitsVec halves[2] = {};
  for (int v = 0; v < kVectors; ++v) {
    halves[v / 4] |= load(x + v * kLanes) != 0 ? kLaneBits << (v % 4 * kLanes) : BitsVec{};
  }
  BitsVec bits = __builtin_shufflevector(halves[0], halves[1], 0, 8, 1, 9, 4, 12, 5, 13) |
                 __builtin_shufflevector(halves[0], halves[1], 2, 10, 3, 11, 6, 14, 7, 15);
  bits |= __builtin_shufflevector(bits, bits, 4, 5, 6, 7, 0, 1, 2, 3);
  bits |= __builtin_shufflevector(bits, bits, 2, 3, 0, 1, 6, 7, 4, 5);
  return (bits[0] | uint64_t{bits[1]} << 32) & (~uint64_t{0} >> (kSide - count));
}

void add_terms(const float* factors, uint64_t nonzero, const float* square, float* sums) {
  Vec totals[kVectors];
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) {
    totals[v] = load(sums + v * kLanes);
  }
  for (; nonzero != 0; nonzero &= nonzero - 1) {
    const uint64_t k = static_cast<unsigned>(std::countr_zero(nonzero));
    const float* terms = square + k * kSide;
    for (int v = 0; v < kVectors; ++v) {
      totals[v] += factors[k] * load(terms + v * kLanes);
    }
  }
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) {
    store(sums + v * kLanes, totals[v]);
  }
}

// The sums of a block, as matrices of kSide columns, one after the other.
float* sum_block(Factor a, Factor b, const Product& block) {
  thread_local Scratch scratch;
  float* square = scratch.reserve(kSide * kSide + kBlockRows * (kSide + kBlockColumns));
  float* factors = square + kSide * kSide;
  float* sums = factors + kBlockRows * kSide;
  std::fill_n(sums, block.rows * round_up(block.columns, kSide), 0.0F);
  for (int64_t column = 0; column < block.columns && block.start != nullptr; column += kSide) {
    copy({block.start + column, block.start_stride}, block.rows, std::min(kSide, block.columns - column),
         sums + column * block.rows, kSide);
  }

  for (int64_t k = 0; k < block.depth; k += kSide) {
    const int64_t depth = std::min(kSide, block.depth - k);
    copy(a.from(0, k), block.rows, depth, factors, kSide);
    uint64_t nonzero[kBlockRows];
    for (int64_t row = 0; row < block.rows; ++row) {
      nonzero[row] = nonzero_bits(factors + row * kSide, depth);
    }
    for (int64_t column = 0; column < block.columns; column += kSide) {
      copy(b.from(k, column), depth, std::min(kSide, block.columns - column), square, kSide);
      for (int64_t row = 0; row < block.rows; ++row) {
        add_terms(factors + row * kSide, nonzero[row], square, sums + column * block.rows + row * kSide);
      }
    }
  }
  return sums;
}

}  // namespace

void multiply_sparse(Factor a, Factor b, const Product& product, bool transposed) {
  parallel_for(ceil_div(product.rows, kLanes), 4, [&](int64_t begin, int64_t end) {
    const int64_t last = std::min(end * kLanes, product.rows);
    const int64_t height = ceil_div(end - begin, ceil_div(end - begin, kBlockRows / kLanes)) * kLanes;
    for (int64_t row = begin * kLanes; row < last; row += height) {
      for (int64_t first = 0; first < product.columns; first += kBlockColumns) {
        const Product block =
            product.block(row, std::min(height, last - row), first, std::min(kBlockColumns, product.columns - first));
        const float* sums = sum_block(a.from(row, 0), b.from(0, first), block);
        for (int64_t column = 0; column < block.columns; column += kSide) {
          const Factor part{sums + column * block.rows, kSide};
          const int64_t width = std::min(kSide, block.columns - column);
          if (transposed) {
            copy(part.transposed(), width, block.rows, product.result + (first + column) * product.stride + row,
                 product.stride);
          } else {
            copy(part, block.rows, width, block.result + column, product.stride);
          }
        }
      }
    }
  });
}

}  // namespace rtrain::kernels
