#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "kernels/matrix.h"
#include "kernels/tiles.h"

// Passes over many float32 arrays at once. The lists are on the host, and all that they point to is on the device.
namespace rtrain::kernels {

// Arrays are cut into pieces of this size, so that threads share large and small ones alike.
constexpr int64_t kArrayPiece = 4096;

struct FloatArray {
  int64_t size;
  float* values;
};

// The Euclidean norm of all the arrays together.
struct GlobalNormTask {
  static constexpr std::string_view kName = "global_norm";

  std::span<const FloatArray> arrays;
  float* norm;
  // Only on a GPU: a float for each piece of each array.
  float* work = nullptr;
};

// Only on a GPU: limits the values to the range from -*limit to *limit. Nan stays nan.
struct ClipValuesTask {
  static constexpr std::string_view kName = "clip_values";

  std::span<const FloatArray> arrays;
  const float* limit;
};

struct AdamParameter {
  int64_t size;
  float* values;
  // On a GPU these four may be null: the values then stay, and only the last two arrays are brought up to date.
  const float* gradient = nullptr;
  float* first_moment = nullptr;
  float* second_moment = nullptr;
  // One number, which counts this update.
  const float* step = nullptr;
  // Only on a GPU, and may be null: the moving average, and a copy of the values in another type.
  float* average = nullptr;
  Floats cast = {};
};

struct AdamRule {
  double rate, beta1, beta2, eps;
  // The gradient that Adam sees is gradient / divisor + penalty * value.
  double penalty;
  // What the value is multiplied by before it moves.
  double shrinkage;
};

struct AdamTask {
  static constexpr std::string_view kName = "adam";

  std::span<const AdamParameter> parameters;
  AdamRule rule;
  // One number each. The divisor undoes the loss scale and clips the norm. Nothing changes if `skip` is 1.
  const float* divisor;
  const float* skip;
  // How far an average moves towards the new values.
  float average_share = 0;
};

}  // namespace rtrain::kernels
