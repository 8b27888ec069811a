#pragma once

#include <cstdint>
#include <string_view>

#include "kernels/matrix.h"
#include "kernels/tiles.h"

// Convolution of each channel with a filter of its own, over packed sequences, at stride and dilation 1.
namespace rtrain::kernels {

struct DepthwiseConv {
  // The rows that a block of a CUDA kernel covers.
  static constexpr int kTileRows = 128;

  // [rows, channels], or [rows, 2 * channels] if it is gated.
  Matrix x;
  // Whether the input is a * sigmoid(b) for the halves a, b of each row of x. Never on the CPU.
  bool gated;
  // Where each sequence starts in the input and in the output, and one more entry for the end.
  const int64_t* input_offsets;
  const int64_t* output_offsets;
  int64_t sequences;
  // [channels, taps]
  const float* filter;
  int64_t channels;
  int64_t taps;
  // The zeros before each sequence.
  int64_t left;

  RTRAIN_HOST_DEVICE int64_t right() const { return taps - 1 - left; }
  // The CUDA kernels work as if this many rows of zeros lay between the sequences, so that no window spans two.
  RTRAIN_HOST_DEVICE int64_t gap() const { return left > right() ? left : right(); }
  int64_t row_tiles() const { return divide_up(x.rows + (sequences - 1) * gap(), kTileRows); }
};

struct DepthwiseForward {
  static constexpr std::string_view kName = "depthwise_forward";

  DepthwiseConv conv;
  const float* bias;
  Matrix y;
};

struct DepthwiseBackward {
  static constexpr std::string_view kName = "depthwise_backward";

  DepthwiseConv conv;
  Matrix y_gradient;
  Matrix x_gradient;
  // The filter's gradient and then the bias's, in row_tiles() parts.
  ColumnSums sums;
};

}  // namespace rtrain::kernels
