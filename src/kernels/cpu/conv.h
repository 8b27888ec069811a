#pragma once

#include <cstdint>
#include <vector>

#include "kernels/cpu/conv_finish.h"
#include "kernels/cpu/conv_scheme.h"
#include "kernels/matrix.h"
#include "kernels/window.h"

// 2-D convolution of packed sequences whose frames are [features, channels].
namespace rtrain::kernels {

struct ConvTask {
  std::vector<int64_t> lengths;
  int64_t features = 1;
  int64_t channels = 1;
  Window time;
  Window feature;
  ConvScheme scheme;
  ConvFinish finish;
};

// `filter` has been through the scheme's map, and is [parts, time size, slots of a part, channels, out channels].
// `choices` is [out rows, finish.choices_per_frame()], or null if there will be no backward pass.
void conv_forward(const ConvTask& task, Floats x, const float* filter, const float* bias, Floats y, uint8_t* choices);

struct ConvGradients {
  // Null if it is not wanted.
  Floats x;
  float* filter;
  float* bias;
};

void conv_backward(const ConvTask& task, Floats x, const float* filter, const uint8_t* choices, Floats y_gradient,
                   const ConvGradients& gradients);

}  // namespace rtrain::kernels
