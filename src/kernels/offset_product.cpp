#include "kernels/offset_product.h"

#include <algorithm>

#include "kernels/simd.h"

namespace rtrain::kernels {
namespace {

// Twelve sums, two vectors of the panel and one broadcast value fill the sixteen registers of AVX2.
constexpr int kTileRows = 6;
static_assert(kPanelColumns == 2 * kLanes);

template <int Rows>
RTRAIN_INLINE void multiply_tile(const OffsetMatrix& a, int64_t first, const float* panel, int64_t panel_row_stride,
                                 float* result, Offsets result_rows, Update update) {
  const float* rows[Rows];
  Vec low[Rows];
  Vec high[Rows];
#pragma GCC unroll 6
  for (int i = 0; i < Rows; ++i) {
    rows[i] = a.data + a.rows[first + i];
    low[i] = high[i] = Vec{};
  }
  for (const int64_t offset : a.depth) {
    const Vec panel_low = load(panel);
    const Vec panel_high = load(panel + kLanes);
    panel += panel_row_stride;
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i) {
      low[i] += rows[i][offset] * panel_low;
      high[i] += rows[i][offset] * panel_high;
    }
  }
#pragma GCC unroll 6
  for (int i = 0; i < Rows; ++i) {
    float* const to = result + result_rows[first + i];
    store(to, update == Update::kAdd ? low[i] + load(to) : low[i]);
    store(to + kLanes, update == Update::kAdd ? high[i] + load(to + kLanes) : high[i]);
  }
}

// Covers the rows from `first` on with tiles of `Rows`, and what remains with a smaller one.
template <int Rows>
RTRAIN_INLINE void multiply_panel(const OffsetMatrix& a, int64_t first, const float* panel, int64_t panel_row_stride,
                                  float* result, Offsets result_rows, Update update) {
  for (; first + Rows <= std::ssize(a.rows); first += Rows) {
    multiply_tile<Rows>(a, first, panel, panel_row_stride, result, result_rows, update);
  }
  if constexpr (Rows > 1) {
    multiply_panel<Rows - 1>(a, first, panel, panel_row_stride, result, result_rows, update);
  }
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
  vectorized([&] {
    const OffsetMatrix left = a;
    for (int64_t panel = 0; panel < b.count; ++panel) {
      multiply_panel<kTileRows>(left, 0, b.data + panel * b.panel_stride, b.row_stride, result + panel * kPanelColumns,
                                result_rows, update);
    }
  });
}

}  // namespace rtrain::kernels
