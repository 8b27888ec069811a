#include "kernels/cpu/offset_product.h"

#include <algorithm>
#include <cstring>

#include "kernels/cpu/avx512.h"
#include "kernels/cpu/simd.h"

namespace rtrain::kernels {
namespace {

// Twelve sums, two vectors of the panel and one broadcast value fill the sixteen registers of AVX2.
constexpr int kTileRows = 6;
static_assert(kPanelColumns == 2 * kLanes);

// Two vectors of each row: the halves of a panel, or two whole ones.
struct Strip {
  const float* data;
  int64_t to_second;
  int64_t row_stride;
};

template <typename V, int Rows>
RTRAIN_INLINE void multiply_tile(const OffsetMatrix& a, int64_t first, Strip b, float* result, Offsets result_rows,
                                 Update update) {
  constexpr int64_t kWidth = sizeof(V) / sizeof(float);
  const float* rows[Rows];
  V sums[Rows][2] = {};
#pragma GCC unroll 6
  for (int i = 0; i < Rows; ++i) {
    rows[i] = a.data + a.rows[first + i];
  }
  for (const int64_t offset : a.depth) {
    V low;
    V high;
    std::memcpy(&low, b.data, sizeof(V));
    std::memcpy(&high, b.data + b.to_second, sizeof(V));
    b.data += b.row_stride;
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i) {
      sums[i][0] += rows[i][offset] * low;
      sums[i][1] += rows[i][offset] * high;
    }
  }
#pragma GCC unroll 6
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 2
    for (int v = 0; v < 2; ++v) {
      float* const to = result + result_rows[first + i] + v * kWidth;
      V total = sums[i][v];
      if (update == Update::add) {
        V start;
        std::memcpy(&start, to, sizeof(V));
        total += start;
      }
      std::memcpy(to, &total, sizeof(V));
    }
  }
}

// Covers the rows from `first` on with tiles of `Rows`, and what remains with a smaller one.
template <typename V, int Rows = kTileRows>
RTRAIN_INLINE void multiply_strip(const OffsetMatrix& a, int64_t first, Strip b, float* result, Offsets result_rows,
                                  Update update) {
  for (; first + Rows <= std::ssize(a.rows); first += Rows) {
    multiply_tile<V, Rows>(a, first, b, result, result_rows, update);
  }
  if constexpr (Rows > 1) {
    multiply_strip<V, Rows - 1>(a, first, b, result, result_rows, update);
  }
}

RTRAIN_AVX512 void multiply_strip_avx512(OffsetMatrix a, Strip b, float* result, Offsets result_rows, Update update) {
  multiply_strip<Vec512>(a, 0, b, result, result_rows, update);
}

}  // namespace

PackedPanels::PackedPanels(const float* data, int64_t rows, int64_t columns, int64_t row_stride, int64_t column_stride)
    : rows_(rows), count_(ceil_div(columns, kPanelColumns)), data_(count_ * rows * kPanelColumns) {
  float* to = data_.data();
  for (int64_t first = 0; first < columns; first += kPanelColumns) {
    const int64_t width = std::min(kPanelColumns, columns - first);
    for (int64_t row = 0; row < rows; ++row, to += kPanelColumns) {
      for (int64_t i = 0; i < width; ++i) {
        to[i] = data[row * row_stride + (first + i) * column_stride];
      }
    }
  }
}

Panels PackedPanels::panels() const { return {data_.data(), count_, rows_ * kPanelColumns, kPanelColumns}; }

void multiply(const OffsetMatrix& a, const Panels& b, float* result, Offsets result_rows, Update update) {
  const int64_t paired = has_avx512() ? b.count / 2 * 2 : 0;
  for (int64_t panel = 0; panel < paired; panel += 2) {
    multiply_strip_avx512(a, {b.data + panel * b.panel_stride, b.panel_stride, b.row_stride},
                          result + panel * kPanelColumns, result_rows, update);
  }
  vectorized([&] {
    const OffsetMatrix left = a;
    for (int64_t panel = paired; panel < b.count; ++panel) {
      multiply_strip<Vec>(left, 0, {b.data + panel * b.panel_stride, kLanes, b.row_stride},
                          result + panel * kPanelColumns, result_rows, update);
    }
  });
}

}  // namespace rtrain::kernels
