#pragma once

#include <cstdint>

#include "kernels/matrix.h"

namespace rtrain::kernels {

// The probability of the target label, and that of each other one.
struct LabelWeights {
  float target;
  float other;
};

// The sum of the rows' losses. Also writes their gradient, which may replace the logits, unless it is null.
double cross_entropy(Matrix logits, const int64_t* targets, LabelWeights weights, Matrix gradient);

}  // namespace rtrain::kernels
