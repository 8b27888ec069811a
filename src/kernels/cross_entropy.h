#pragma once

#include <cstdint>
#include <string_view>

#include "kernels/matrix.h"
#include "kernels/tiles.h"

namespace rtrain::kernels {

// The probability of the target label, and that of each other one.
struct LabelWeights {
  float target;
  float other;
};

struct CrossEntropyTask {
  static constexpr std::string_view kName = "cross_entropy";

  Matrix logits;
  const int64_t* targets;
  LabelWeights weights;
  // Takes the gradient, unless it is null. It may be the logits.
  Matrix gradient;
  // One sum, of the rows' losses. Each row is a part.
  ColumnSums loss;
  // Only on a GPU: unless it is null, it takes two floats a row for the backward task.
  float* statistics = nullptr;
};

// Only on a GPU: the gradient of a forward task that has kept its statistics, times a number on the device.
struct CrossEntropyBackwardTask {
  static constexpr std::string_view kName = "cross_entropy_backward";

  // Its loss is not used.
  CrossEntropyTask forward;
  const float* loss_gradient;
};

}  // namespace rtrain::kernels
