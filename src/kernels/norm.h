#pragma once

#include <algorithm>
#include <string_view>

#include "kernels/mask.h"
#include "kernels/matrix.h"
#include "kernels/rows.h"
#include "kernels/tiles.h"

namespace rtrain::kernels {

// Layer norm, or RMS norm if it is not centred.
struct RowNorm {
  bool centred;
  float eps;
  Floats scale;
  // May be null.
  Floats bias = {};
};

struct NormTask {
  static constexpr std::string_view kName = "norm";

  RowNorm norm;
  Matrix x;
  Matrix y;
  // Two floats a row, for the backward pass.
  float* statistics;
  // Only on a GPU: unless it is empty, this comes first in the same pass, and its y is x.
  ResidualTask residual = {};
};

struct NormBackwardTask {
  static constexpr std::string_view kName = "norm_backward";

  RowNorm norm;
  Matrix x;
  const float* statistics;
  Matrix y_gradient;
  Matrix x_gradient;
  // The gradient of the scale, then that of the bias, then the residual's if it is wanted. In NormTiles::parts parts.
  ColumnSums sums;

  // Only on a GPU: the way back through NormTask::residual.
  struct Residual {
    // What has reached x by other ways than the norm, or null. It is added to x_gradient.
    Matrix other_gradient = {};
    Mask mask = {};
    // Takes mask * x_gradient, unless it is null.
    Matrix masked_gradient = {};
    // Whether `sums` also takes the sums of that, which are the gradient of the residual's bias.
    bool sums_masked = false;
  };
  Residual residual = {};

  RTRAIN_HOST_DEVICE int sets() const { return residual.sums_masked ? 3 : 2; }
};

// A block holds `height` whole rows in its registers, a pack in each thread, and there are `parts` blocks.
struct NormTiles {
  static constexpr int kMostWidth = 512;
  static constexpr int64_t kMostColumns = kMostWidth * kPack;
  // About what the largest GPU runs at once. More would only make more partial sums.
  static constexpr int64_t kMostThreads = 1 << 17;

  constexpr NormTiles(int64_t rows, int64_t columns, int64_t most_threads = kMostThreads)
      : width(threads_for_packs(divide_up(columns, kPack))),
        height(std::max(Tiles::kThreads / width, 1)),
        parts(Tiles::even_parts(divide_up(rows, height), divide_up(most_threads, width * height))) {}

  int width;
  int height;
  int64_t parts;
};

}  // namespace rtrain::kernels
