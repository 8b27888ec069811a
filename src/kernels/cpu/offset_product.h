#pragma once

#include <cstdint>
#include <span>

#include "kernels/cpu/aligned_floats.h"

// A matrix product whose left factor is read through tables of offsets, so that the overlapping windows of a
// convolution need not be copied. It runs on the calling thread.
namespace rtrain::kernels {

// The right factor and the result are used in whole panels of this many columns.
constexpr int64_t kPanelColumns = 16;

using Offsets = std::span<const int64_t>;

// Element (i, k) is data[rows[i] + depth[k]].
struct OffsetMatrix {
  const float* data;
  Offsets rows;
  Offsets depth;
};

// Row k of panel p starts at data[p * panel_stride + k * row_stride].
struct Panels {
  const float* data;
  int64_t count;
  int64_t panel_stride;
  int64_t row_stride;
};

// A copy of a matrix in which each panel is contiguous. The last one is filled up with zeros.
class PackedPanels {
 public:
  PackedPanels(const float* data, int64_t rows, int64_t columns, int64_t row_stride, int64_t column_stride);

  Panels panels() const;

 private:
  int64_t rows_;
  int64_t count_;
  AlignedFloats data_;
};

enum class Update { assign, add };

// Row i of a * b goes to result + result_rows[i].
void multiply(const OffsetMatrix& a, const Panels& b, float* result, Offsets result_rows, Update update);

}  // namespace rtrain::kernels
