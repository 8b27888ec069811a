#pragma once

#include <cstdint>

#include "kernels/matrix.h"
#include "kernels/window.h"

namespace rtrain::kernels {

// What follows a convolution's products in each frame: the bias, an optional ReLU, and max pooling over the features.
// `sums` is [features, channels] and a result is [pooled features, channels].
struct ConvFinish {
  // A choice is one byte.
  static constexpr int64_t kLargestPool = 255;

  int64_t features = 1;
  int64_t channels = 1;
  bool relu = false;
  // Its windows must not overlap.
  Window pool{};

  int64_t frame_size() const { return pool.outputs(features) * channels; }
  // The distance between the rows of `sums`, and the room that `bias_gradient` needs.
  int64_t padded_channels() const;
  // For each result, `choices` records the feature that it came from, or that ReLU cut it off.
  int64_t choices_per_frame() const { return pool.outputs(features) * padded_channels(); }

  // `choices` may be null.
  void forward(const float* sums, const float* bias, Floats result, uint8_t* choices) const;
  // Leaves the rows of features that no window covers as they are. Adds to `bias_gradient`, unless that is null.
  void backward(Floats gradient, const uint8_t* choices, float* sums_gradient, float* bias_gradient) const;
};

}  // namespace rtrain::kernels
