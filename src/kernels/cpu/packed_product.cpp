#include "kernels/cpu/packed_product.h"

#include "kernels/cpu/avx512.h"
#include "kernels/cpu/packed_tiles.h"

namespace rtrain::kernels {
namespace {

// For float32 weights, and for bfloat16 ones, which become float32 in the registers.
template <typename V, typename Bits, bool Bfloat16, int MostRows, int MostSums>
struct FloatTiles {
  static constexpr int kRows = MostRows;
  static constexpr int kSums = MostSums;

  template <int Rows, int Strips>
  RTRAIN_INLINE void tile(int64_t first_row, int64_t strip, WeightPrefetch& prefetch) const {
    constexpr int kPerStrip = kVectorsPerStrip<V>;
    constexpr int kVectors = Strips * kPerStrip;
    const int64_t depth = product.weights.depth;
    const int64_t strip_bytes = product.weights.strip_bytes();
    const char* line = product.weights.lines + strip * strip_bytes;
    const float* x = product.x + first_row * depth;

    V sums[Rows][kVectors] = {};
    const auto add_terms = [&](int64_t k, const auto& unpack) {
      V weights[kVectors];
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        weights[v] =
            bits_as<V>(unpack(load_vector<Bits>(line + v / kPerStrip * strip_bytes + v % kPerStrip * sizeof(V))));
      }
#pragma GCC unroll 6
      for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v) {
          sums[row][v] += x[row * depth + k] * weights[v];
        }
      }
    };
    const auto first_of_line = [](Bits bits) { return Bfloat16 ? bits << 16 : bits; };
    constexpr int64_t kRowsPerLine = Bfloat16 ? 2 : 1;
    int64_t k = 0;
    for (; k + kRowsPerLine <= depth; k += kRowsPerLine, line += PackedWeights::kLineBytes) {
      for (int s = 0; s < Strips; ++s) {
        prefetch.advance();
      }
      add_terms(k, first_of_line);
      if constexpr (Bfloat16) {
        add_terms(k + 1, [](Bits bits) { return bits & 0xffff0000U; });
      }
    }
    if (Bfloat16 && k < depth) {
      add_terms(k, first_of_line);
    }

    V totals[Rows][kVectors];
#pragma GCC unroll 24
    for (int i = 0; i < Rows * kVectors; ++i) {
      totals[i / kVectors][i % kVectors] = sums[i / kVectors][i % kVectors];
    }
    finish_tile(product, first_row, strip, totals);
  }

  PackedProduct product;
};

template <bool Bfloat16>
RTRAIN_AVX512 [[gnu::flatten]] void multiply_floats_avx512(const PackedProduct& product, int64_t row, int64_t rows,
                                                           int64_t strip, int64_t end) {
  using Bits512 = uint32_t __attribute__((vector_size(64)));
  multiply_in_tiles(FloatTiles<Vec512, Bits512, Bfloat16, 6, 24>{product}, product.weights, row, rows, strip, end);
}

template <bool Bfloat16>
RTRAIN_AVX2 [[gnu::flatten]] void multiply_floats_avx2(const PackedProduct& product, int64_t row, int64_t rows,
                                                       int64_t strip, int64_t end) {
  multiply_in_tiles(FloatTiles<Vec, BitsVec, Bfloat16, 6, 6>{product}, product.weights, row, rows, strip, end);
}

// Large tiles of emulated vectors would take minutes to compile, and would not fit the registers.
template <bool Bfloat16>
void multiply_floats_portably(const PackedProduct& product, int64_t row, int64_t rows, int64_t strip, int64_t end) {
  multiply_in_tiles(FloatTiles<Vec, BitsVec, Bfloat16, 1, 1>{product}, product.weights, row, rows, strip, end);
}

template <bool Bfloat16>
void multiply_floats(const PackedProduct& product) {
  const auto multiply_block = has_avx512() ? multiply_floats_avx512<Bfloat16>
                              : has_avx2() ? multiply_floats_avx2<Bfloat16>
                                           : multiply_floats_portably<Bfloat16>;
  for_each_packed_block(product, product.weights.depth * 4, [&](int64_t row, int64_t rows, int64_t strip, int64_t end) {
    multiply_block(product, row, rows, strip, end);
  });
}

}  // namespace

void finish_last_columns(const PackedProduct& product, int64_t row, int64_t column, const float* sums) {
  for (; column < product.weights.columns; ++column, ++sums) {
    const int64_t place = row * product.weights.columns + column;
    product.result[place] = *sums + (product.bias != nullptr ? product.bias[column] : 0) +
                            (product.residual != nullptr ? product.residual[place] : 0);
  }
}

void multiply(const PackedProduct& product) {
  switch (product.weights.type) {
    case WeightsType::float32:
      return multiply_floats<false>(product);
    case WeightsType::bfloat16:
      return multiply_floats<true>(product);
    case WeightsType::int8:
      return multiply_int8(product);
  }
}

}  // namespace rtrain::kernels
