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

}  // namespace rtrain::kernels
