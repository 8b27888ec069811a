#include "ops/conv.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/conv2d.h>

#include <algorithm>

#include "kernels/cpu/conv_finish.h"
#include "ops/fast_conv.h"
#include "ops/paths.h"
#include "ops/pool.h"

namespace rtrain::ops {
namespace {

// Without the activation and the pool.
Sequences plain_conv(const Sequences& x, const ImageConvolution& convolution, int64_t groups) {
  const Window& time = convolution.time;
  const Window& feature = convolution.feature;
  const int64_t features = x.values.size(1);
  // ATen's convolution pads both sides alike; the rest takes a copy.
  const int64_t left = feature.left(features);
  const int64_t right = feature.right(features);
  const int64_t both = std::max<int64_t>(left, 0);
  const at::Tensor frames =
      left == both && right <= both ? x.values : at::constant_pad_nd(x.values, {0, 0, left - both, right - both});

  const Spread spread(x.layout, time);
  const at::Tensor image = spread.scatter(frames, 0).unsqueeze(0).permute({0, 3, 1, 2});
  const at::Tensor bias = convolution.bias.defined() ? convolution.bias.to(image.scalar_type()) : at::Tensor();
  const at::Tensor y =
      at::conv2d(image, convolution.filter.to(image.scalar_type()), bias, {time.stride, feature.stride},
                 at::IntArrayRef{0, both}, {time.dilation, feature.dilation}, groups);
  return spread.gather(y.squeeze(0).permute({1, 2, 0}).narrow(1, 0, feature.outputs(features)));
}

bool finishes_in_kernel(const ImageConvolution& convolution) {
  return (convolution.activation == Activation::identity || convolution.activation == Activation::relu) &&
         convolution.feature_pool.size <= kernels::ConvFinish::kLargestPool;
}

}  // namespace

Sequences convolve(const Sequences& x, const TimeConvolution& convolution) {
  if (takes_fast_depthwise(x, convolution)) {
    return fast_depthwise_conv(x, convolution);
  }
  if (convolution.gated) {
    return convolve(x.with_values(activate_gated(x.values, Activation::identity, Activation::sigmoid)),
                    {convolution.filter, convolution.bias, convolution.window, convolution.groups});
  }
  const Sequences image = x.with_values(x.values.unsqueeze(1));
  const ImageConvolution one_feature{convolution.filter.unsqueeze(3), convolution.bias, convolution.window, {}};
  const Sequences y =
      convolution.groups == 1 ? convolve_image(image, one_feature) : plain_conv(image, one_feature, convolution.groups);
  return y.with_values(y.values.squeeze(1));
}

Sequences convolve_image(const Sequences& x, const ImageConvolution& convolution) {
  const bool fast = takes_fast_path(x.values);
  if (fast && finishes_in_kernel(convolution)) {
    return fast_image_conv(x, convolution);
  }
  const ImageConvolution bare{convolution.filter, convolution.bias, convolution.time, convolution.feature};
  const Sequences y = fast ? fast_image_conv(x, bare) : plain_conv(x, bare, 1);
  const auto pooled = [&](const at::Tensor& values) {
    return convolution.feature_pool.size > 1 ? max_pool_features(values, convolution.feature_pool) : values;
  };
  // ReLU keeps the order of its inputs, so it can come after the pool, where there are fewer.
  return y.with_values(convolution.activation == Activation::relu ? activate(pooled(y.values), Activation::relu)
                                                                  : pooled(activate(y.values, convolution.activation)));
}

}  // namespace rtrain::ops
