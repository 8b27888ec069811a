#pragma once

#include <cstdint>
#include <string_view>

#include "kernels/mask.h"
#include "kernels/matrix.h"
#include "kernels/tiles.h"

// Single passes that mask rows or sum them.
namespace rtrain::kernels {

// y = stream + mask * (x + bias), where y may be x.
struct ResidualTask {
  static constexpr std::string_view kName = "residual";

  Matrix x;
  Mask mask;
  // May be null.
  Matrix stream;
  Matrix y;
  // May be null, and is always null on the CPU, whose products add it.
  Floats bias = {};
};

// The sums over the rows of mask * x, which is also written to y unless that is null.
struct MaskedSumsTask {
  static constexpr std::string_view kName = "masked_sums";

  Matrix x;
  Mask mask;
  Matrix y;
  // In as many parts as Tiles has for x.
  ColumnSums sums;
};

// The gradient of an embedding: row r of y becomes the sum of the rows of x that have the label r.
struct LabelSumsTask {
  static constexpr std::string_view kName = "label_sums";

  Matrix x;
  // One for each row of x. On a GPU they are in ascending order, and `rows` has the row of each.
  const int64_t* labels;
  const int64_t* rows;
  // Float32. On a GPU it must start as zeros.
  Matrix y;
};

}  // namespace rtrain::kernels
