#include <limits>

#include "kernels/cpu/avx512.h"
#include "kernels/cpu/packed_tiles.h"
#include "kernels/cpu/scratch.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

// A group of features of x becomes low + step * byte. Its product with a column of weights is then
// step * scale * (bytes . integers) + low * (sum of the weights), and only the dot product takes time.
namespace rtrain::kernels {
namespace {

constexpr int64_t kGroupDepth = PackedWeights::kGroupDepth;

struct Levels {
  float low;
  float step;
};

// Writes whole vectors of bytes.
RTRAIN_INLINE Levels quantize_group(const float* x, int64_t size, char* bytes) {
  constexpr float kHuge = std::numeric_limits<float>::max();
  Vec least = splat(kHuge);
  Vec greatest = splat(-kHuge);
  // Inf and nan must reach the result.
  Vec not_finite{};
  for_each_vector(size, [&](int64_t i, auto n) {
    const Vec values = load(x + i, n);
    least = min(first_lanes(values, n, kHuge), least);
    greatest = max(first_lanes(values, n, -kHuge), greatest);
    not_finite += values * 0.0F;
  });
  const float low = -max_of(-least);
  const float step = (max_of(greatest) - low) / 255;
  const float inverse = step >= std::numeric_limits<float>::min() ? 1 / step : 0;
  for_each_vector(size, [&](int64_t i, auto n) {
    using Bytes = char __attribute__((vector_size(32)));
    const auto levels = bits_as<Bytes>(nearest_integers((load(x + i, n) - low) * inverse));
    const auto lowest_bytes = __builtin_shufflevector(levels, levels, 0, 4, 8, 12, 16, 20, 24, 28);
    std::memcpy(bytes + i, &lowest_bytes, sizeof lowest_bytes);
  });
  return {low + sum_of(not_finite), step};
}

// Some rows of x as bytes, in this thread's scratch memory.
struct QuantizedRows {
  QuantizedRows(const PackedProduct& product, int64_t first, int64_t count)
      : first_row(first), stride(round_up(product.weights.depth, 64) | 64), groups(product.weights.groups()) {
    thread_local Scratch scratch;
    bytes = reinterpret_cast<char*>(scratch.reserve(count * (stride / 4 + 2 * groups)));
    levels = reinterpret_cast<Levels*>(bytes + count * stride);
    const int64_t depth = product.weights.depth;
    vectorized([&] {
      for (int64_t row = 0; row < count; ++row) {
        for (int64_t k = 0; k < depth; k += kGroupDepth) {
          levels[row * groups + k / kGroupDepth] = quantize_group(
              product.x + (first + row) * depth + k, std::min(kGroupDepth, depth - k), bytes + row * stride + k);
        }
      }
    });
  }

  int64_t first_row;
  // An odd number of cache lines spreads the rows over the cache's sets.
  int64_t stride;
  int64_t groups;
  char* bytes;
  Levels* levels;
};

// Each of these adds to every lane of `sums` the dot product of four unsigned bytes with the lane's four signed ones.
struct PortableDot {
  using Floats = Vec;
  using Ints = IntVec;
  static constexpr int kRows = 1;
  static constexpr int kSums = 1;

  static void add(Ints& sums, uint32_t bytes, const Ints& weights) {
    for (int shift = 0; shift < 32; shift += 8) {
      sums += static_cast<int32_t>(bytes >> shift & 0xffU) *
              (bits_as<Ints>(bits_as<BitsVec>(weights) << (24 - shift)) >> 24);
    }
  }
};

#if defined(__x86_64__)
struct Avx2Dot {
  using Floats = Vec;
  using Ints = IntVec;
  static constexpr int kRows = 5;
  static constexpr int kSums = 5;

  [[gnu::target("avx2")]] static void add(Ints& sums, uint32_t bytes, const Ints& weights) {
    const __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi32(bits_as<int>(bytes)), bits_as<__m256i>(weights));
    sums += bits_as<Ints>(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
  }
};

struct VnniDot {
  using Floats = Vec512;
  using Ints = int32_t __attribute__((vector_size(64)));
  static constexpr int kRows = 6;
  static constexpr int kSums = 24;

  [[gnu::target("avx512f,avx512vnni")]] static void add(Ints& sums, uint32_t bytes, const Ints& weights) {
    sums = bits_as<Ints>(
        _mm512_dpbusd_epi32(bits_as<__m512i>(sums), _mm512_set1_epi32(bits_as<int>(bytes)), bits_as<__m512i>(weights)));
  }
};
#endif

template <typename Dot>
struct Int8Tiles {
  using V = typename Dot::Floats;
  using Ints = typename Dot::Ints;
  static constexpr int kRows = Dot::kRows;
  static constexpr int kSums = Dot::kSums;
  static constexpr int kPerStrip = kVectorsPerStrip<V>;
  static constexpr int64_t kWidth = sizeof(V) / sizeof(float);

  template <int Rows, int Strips>
  RTRAIN_INLINE void tile(int64_t first_row, int64_t strip, WeightPrefetch& prefetch) const {
    constexpr int kVectors = Strips * kPerStrip;
    const PackedWeights& weights = product.weights;
    const int64_t strip_bytes = weights.strip_bytes();
    const char* line = weights.lines + strip * strip_bytes;
    const char* bytes = x.bytes + (first_row - x.first_row) * x.stride;
    const Levels* levels = x.levels + (first_row - x.first_row) * x.groups;

    // Clearing these first would take as long as a third of a shallow tile.
    V totals[Rows][kVectors];
    int64_t group = 0;
    do {
      Ints sums[Rows][kVectors] = {};
      const int64_t end = std::min((group + 1) * kGroupDepth, weights.depth);
      for (int64_t k = group * kGroupDepth; k < end; k += 4, line += PackedWeights::kLineBytes) {
        for (int s = 0; s < Strips; ++s) {
          prefetch.advance();
        }
#pragma GCC unroll 6
        for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 8
          for (int v = 0; v < kVectors; ++v) {
            Dot::add(sums[row][v], load_vector<uint32_t>(bytes + row * x.stride + k),
                     load_vector<Ints>(line + v / kPerStrip * strip_bytes + v % kPerStrip * sizeof(V)));
          }
        }
      }
#pragma GCC unroll 6
      for (int row = 0; row < Rows; ++row) {
        const auto [low, step] = levels[row * x.groups + group];
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v) {
          const float* weight_sums =
              weights.sums + (((strip + v / kPerStrip) * x.groups + group) * kPerStrip + v % kPerStrip) * kWidth;
          const V scales = load_vector<V>(weights.scales + (strip * kPerStrip + v) * kWidth);
          // With one product in each sum, the compiler fuses them alike in every shape of tile.
          V total = group == 0 ? V{} : totals[row][v];
          total += load_vector<V>(weight_sums) * low;
          totals[row][v] = total + __builtin_convertvector(sums[row][v], V) * step * scales;
        }
      }
    } while (++group < x.groups);
    finish_tile(product, first_row, strip, totals);
  }

  PackedProduct product;
  QuantizedRows x;
};

template <typename Dot>
RTRAIN_INLINE void multiply_quantized(const PackedProduct& product, const QuantizedRows& x, int64_t rows, int64_t strip,
                                      int64_t end) {
  multiply_in_tiles(Int8Tiles<Dot>{product, x}, product.weights, x.first_row, rows, strip, end);
}

#if defined(__x86_64__)
[[gnu::target("avx2,fma"), gnu::flatten]] void multiply_quantized_avx2(const PackedProduct& product,
                                                                       const QuantizedRows& x, int64_t rows,
                                                                       int64_t strip, int64_t end) {
  multiply_quantized<Avx2Dot>(product, x, rows, strip, end);
}

[[gnu::target("avx512f,avx512vnni,fma"), gnu::flatten]] void multiply_quantized_vnni(const PackedProduct& product,
                                                                                     const QuantizedRows& x,
                                                                                     int64_t rows, int64_t strip,
                                                                                     int64_t end) {
  multiply_quantized<VnniDot>(product, x, rows, strip, end);
}
#endif

}  // namespace

void multiply_int8(const PackedProduct& product) {
  auto* multiply_block = multiply_quantized<PortableDot>;
#if defined(__x86_64__)
  if (has_avx2()) {
    multiply_block =
        has_avx512() && __builtin_cpu_supports("avx512vnni") ? multiply_quantized_vnni : multiply_quantized_avx2;
  }
#endif
  for_each_packed_block(product, product.weights.depth, [&](int64_t row, int64_t rows, int64_t strip, int64_t end) {
    multiply_block(product, QuantizedRows(product, row, rows), rows, strip, end);
  });
}

}  // namespace rtrain::kernels
