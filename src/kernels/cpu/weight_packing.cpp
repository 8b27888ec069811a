#include "kernels/cpu/weight_packing.h"

#include <algorithm>
#include <cstring>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/vector_math.h"

namespace rtrain::kernels {
namespace {

constexpr int64_t kStripColumns = PackedWeights::kStripColumns;
constexpr int64_t kLineBytes = PackedWeights::kLineBytes;

float element_at(Floats values, int64_t index) {
  return !values.is_float32() ? bits_as<float>(uint32_t{static_cast<const uint16_t*>(values.data)[index]} << 16)
                              : static_cast<const float*>(values.data)[index];
}

// One half of a strip: `rows` points to its first column in floats [depth, 16], and `lines` likewise.
void pack_bfloat16(const float* rows, int64_t count, char* lines) {
  for (int64_t line = 0; line < count; ++line) {
    ShortVec even;
    ShortVec odd;
    store(Floats(&even, FloatType::bfloat16), load(rows + 2 * line * kStripColumns));
    store(Floats(&odd, FloatType::bfloat16), load(rows + (2 * line + 1) * kStripColumns));
    const BitsVec pairs = __builtin_convertvector(even, BitsVec) | __builtin_convertvector(odd, BitsVec) << 16;
    std::memcpy(lines + line * kLineBytes, &pairs, sizeof pairs);
  }
}

// AVX2 adds the products of two neighbouring weights with inputs up to 255 in 16 bits, and saturates. So the scale
// brings not only each weight of a column, but also the sum of each such pair, to at most 127.
Vec int8_scales(const float* rows, int64_t depth) {
  Vec largest{};
  Vec not_finite{};
  for (int64_t k = 0; k < depth; k += 2) {
    const Vec a = load(rows + k * kStripColumns);
    const Vec b = load(rows + (k + 1) * kStripColumns);
    largest = max(largest, max(abs(a + b), max(abs(a), abs(b))));
    not_finite += (a + b) * 0.0F;
  }
  // Rounded up to 16 bits, so that an integer times its scale is exact.
  return bits_as<Vec>((bits_as<BitsVec>(largest / 127.0F) + 0xffU) & ~0xffU) + not_finite;
}

void pack_int8(const float* rows, const PackedWeights& packed, int64_t strip, int64_t first_column, char* lines) {
  const Vec scales = int8_scales(rows, packed.lines_per_strip() * 4);
  store(packed.scales + strip * kStripColumns + first_column, scales);
  const auto rounded = [&](Vec x) { return scales > 0 ? nearest_integers(x / scales) : IntVec{}; };
  constexpr int64_t kGroupLines = PackedWeights::kGroupDepth / 4;
  for (int64_t group = 0; group < packed.groups(); ++group) {
    IntVec sums{};
    for (int64_t line = group * kGroupLines; line < std::min((group + 1) * kGroupLines, packed.lines_per_strip());
         ++line) {
      BitsVec bytes{};
      for (int pair = 0; pair < 2; ++pair) {
        const Vec a = load(rows + (4 * line + 2 * pair) * kStripColumns);
        const Vec b = load(rows + (4 * line + 2 * pair + 1) * kStripColumns);
        const IntVec first = rounded(a);
        const IntVec whole = rounded(a + b);
        // The pair that has set the scale comes to exactly 127, and none to more.
        IntVec sum = first + rounded(b);
        sum = whole == 127 || sum > 127 ? 127 : sum;
        sum = whole == -127 || sum < -127 ? -127 : sum;
        sum = sum - first > 127 ? first + 127 : sum - first < -127 ? first - 127 : sum;
        bytes |= bits_as<BitsVec>((first & 0xff) | ((sum - first) & 0xff) << 8) << (16 * pair);
        sums += sum;
      }
      std::memcpy(lines + line * kLineBytes, &bytes, sizeof bytes);
    }
    store(packed.sums + (strip * packed.groups() + group) * kStripColumns + first_column,
          __builtin_convertvector(sums, Vec) * scales);
  }
}

}  // namespace

void pack_weights(Floats source, int64_t row_stride, int64_t column_stride, const PackedWeights& packed) {
  const int64_t size = packed.lines_per_strip() * packed.rows_per_line() * kStripColumns;
  parallel_for(packed.strips(), rows_per_task(size), [&](int64_t begin, int64_t end) {
    Scratch scratch;
    float* rows = scratch.reserve(size);
    for (int64_t strip = begin; strip < end; ++strip) {
      const int64_t first = strip * kStripColumns;
      const int64_t width = std::min(kStripColumns, packed.columns - first);
      if (width < kStripColumns) {
        std::fill_n(rows, size, 0.0F);
      }
      for (int64_t k = 0; k < packed.depth; ++k) {
        for (int64_t column = 0; column < width; ++column) {
          rows[k * kStripColumns + column] = element_at(source, k * row_stride + (first + column) * column_stride);
        }
      }
      char* lines = packed.lines + strip * packed.strip_bytes();
      if (packed.type == WeightsType::float32) {
        std::memcpy(lines, rows, packed.strip_bytes());
        continue;
      }
      for (int64_t half = 0; half < kStripColumns; half += kLanes) {
        packed.type == WeightsType::int8 ? pack_int8(rows + half, packed, strip, half, lines + 4 * half)
                                         : pack_bfloat16(rows + half, packed.lines_per_strip(), lines + 4 * half);
      }
    }
  });
}

void unpack_columns(const PackedWeights& packed, std::span<const int64_t> columns, float* result) {
  parallel_for(std::ssize(columns), rows_per_task(packed.depth), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      char* first = packed.lines + columns[i] / kStripColumns * packed.strip_bytes() + columns[i] % kStripColumns * 4;
      float* row = result + i * packed.depth;
      for (int64_t k = 0; k < packed.depth; ++k) {
        if (packed.type == WeightsType::int8) {
          row[k] = packed.scales[columns[i]] * static_cast<float>(bits_as<int8_t>(first[k / 4 * kLineBytes + k % 4]));
        } else if (packed.type == WeightsType::bfloat16) {
          row[k] = element_at({first + k / 2 * kLineBytes, FloatType::bfloat16}, k % 2);
        } else {
          row[k] = element_at({first + k * kLineBytes, FloatType::float32}, 0);
        }
      }
    }
  });
}

}  // namespace rtrain::kernels
