#pragma once

#include "ops/conv.h"

// The CPU paths of ops/conv.h, for inputs that takes_fast_path accepts.
namespace rtrain::ops {

// For one filter a channel, at stride and dilation 1.
Sequences fast_depthwise_conv(const Sequences& input, const TimeConvolution& convolution);

// For the identity or ReLU, and a pool of at most ConvFinish::kLargestPool.
Sequences fast_image_conv(const Sequences& input, const ImageConvolution& convolution);

}  // namespace rtrain::ops
