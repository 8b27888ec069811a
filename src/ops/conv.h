#pragma once

#include <ATen/core/Tensor.h>

#include "ops/activation.h"
#include "ops/layout.h"
#include "ops/spread.h"

// Cross-correlations of packed sequences. A filter or a bias has the type of the activations, or float32.
namespace rtrain::ops {

struct TimeConvolution {
  // [out, in / groups, size]
  at::Tensor filter;
  // [out], or undefined.
  at::Tensor bias;
  Window window;
  int64_t groups = 1;
  // Whether the input has twice the features, and first goes through a GLU.
  bool gated = false;
};

// From [rows, in] to [rows, out].
Sequences convolve(const Sequences& x, const TimeConvolution& convolution);

// A convolution over time and features, an activation, and max pooling over the features.
struct ImageConvolution {
  // [out, in, time size, feature size]
  at::Tensor filter;
  // [out], or undefined.
  at::Tensor bias;
  Window time;
  Window feature;
  Activation activation = Activation::identity;
  // Its stride must equal its size.
  Window feature_pool = {};
};

// From [rows, features, in] to [rows, features, out]. The window must fit the features at least once.
Sequences convolve_image(const Sequences& x, const ImageConvolution& convolution);

}  // namespace rtrain::ops
