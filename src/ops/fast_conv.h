#pragma once

#include "ops/conv.h"

// The fast paths of ops/conv.h.
namespace rtrain::ops {

// Whether fast_depthwise_conv takes this: one filter a channel at stride and dilation 1, where the device has kernels.
bool takes_fast_depthwise(const Sequences& input, const TimeConvolution& convolution);
Sequences fast_depthwise_conv(const Sequences& input, const TimeConvolution& convolution);

// For inputs that takes_fast_path accepts, the identity or ReLU, and a pool of at most ConvFinish::kLargestPool.
Sequences fast_image_conv(const Sequences& input, const ImageConvolution& convolution);

// A bias as the kernels take it: float32, and zeros if there is none.
at::Tensor float_bias(const at::Tensor& bias, const at::Tensor& filter);

}  // namespace rtrain::ops
