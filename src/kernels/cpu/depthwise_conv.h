#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/matrix.h"
#include "kernels/window.h"

// Convolution of each channel with a filter of its own, over packed sequences, at stride and dilation 1.
namespace rtrain::kernels {

struct DepthwiseTask {
  // Where each sequence starts in the input and in the output, and one more entry for the end.
  std::span<const int64_t> input_offsets;
  std::span<const int64_t> output_offsets;
  Window window;
  // [taps, channels]
  Matrix filter;
};

void depthwise_forward(const DepthwiseTask& task, const Matrix& x, Floats bias, const Matrix& y);

// Gives the gradients of the filter and the bias, as [taps + 1, channels].
std::vector<float> depthwise_backward(const DepthwiseTask& task, const Matrix& x, const Matrix& y_gradient,
                                      const Matrix& x_gradient);

}  // namespace rtrain::kernels
