#include "ops/fast_conv.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>

#include <algorithm>

#include "kernels/cpu/conv.h"
#include "ops/differentiable.h"
#include "ops/paths.h"

namespace rtrain::ops {
namespace {

// From [out, in, time, feature] to what the kernel takes. Autograd carries the gradient back.
at::Tensor mapped_filter(const at::Tensor& filter, const kernels::ConvScheme& scheme) {
  const at::Tensor map = at::empty({scheme.slots(), filter.size(3)}, at::kFloat);
  auto* element = map.mutable_data_ptr<float>();
  for (const std::vector<float>& row : scheme.filter) {
    element = std::ranges::copy(row, element).out;
  }
  const at::Tensor slots = map.mm(at_least_float32(filter).permute({3, 2, 1, 0}).flatten(1));
  return slots.view({scheme.parts(), scheme.slots() / scheme.parts(), filter.size(2), -1}).transpose(1, 2).contiguous();
}

kernels::ConvTask task_of(const Sequences& x, const ImageConvolution& convolution) {
  const int64_t features = x.values.size(1);
  const int64_t channels = x.values.size(2);
  return {.lengths = x.layout->lengths(),
          .features = features,
          .channels = channels,
          .time = convolution.time,
          .feature = convolution.feature,
          .scheme = kernels::ConvScheme::choose(convolution.feature, features, channels),
          .finish = {.features = convolution.feature.outputs(features),
                     .channels = convolution.filter.size(0),
                     .relu = convolution.activation == Activation::relu,
                     .pool = convolution.feature_pool}};
}

}  // namespace

at::Tensor float_bias(const at::Tensor& bias, const at::Tensor& filter) {
  return bias.defined() ? at_least_float32(bias).contiguous() : filter.new_zeros({filter.size(0)}, at::kFloat);
}

Sequences fast_image_conv(const Sequences& input, const ImageConvolution& convolution) {
  const kernels::ConvTask task = task_of(input, convolution);
  const auto backward = [task, for_input = input.values.requires_grad()](const at::Tensor& gradient,
                                                                         const Tensors& saved) -> Tensors {
    const auto& [x, filter, choices] = unpack<3>(saved);
    const at::Tensor x_gradient = for_input ? at::empty_like(x) : at::Tensor();
    const at::Tensor filter_gradient = at::empty_like(filter);
    const at::Tensor bias_gradient = at::empty({task.finish.channels}, at::kFloat);
    kernels::conv_backward(
        task, values_of(x), filter.const_data_ptr<float>(), choices.const_data_ptr<uint8_t>(), values_of(gradient),
        {values_of(x_gradient), filter_gradient.mutable_data_ptr<float>(), bias_gradient.mutable_data_ptr<float>()});
    return {x_gradient, filter_gradient, bias_gradient};
  };

  const LayoutPtr layout = layout_after(input.layout, convolution.time);
  const at::Tensor x = input.values.contiguous();
  const at::Tensor filter = mapped_filter(convolution.filter, task.scheme);
  const at::Tensor bias = float_bias(convolution.bias, convolution.filter);
  const bool for_backward = needs_gradient({x, filter, bias});
  const at::Tensor result = differentiable({x, filter, bias}, [&]() -> ForwardResult {
    const kernels::ConvFinish& finish = task.finish;
    const at::Tensor y = x.new_empty({layout->rows(), finish.pool.outputs(finish.features), finish.channels});
    const at::Tensor choices = at::empty({for_backward ? layout->rows() : 0, finish.choices_per_frame()}, at::kByte);
    kernels::conv_forward(task, values_of(x), filter.const_data_ptr<float>(), bias.const_data_ptr<float>(),
                          values_of(y), for_backward ? choices.mutable_data_ptr<uint8_t>() : nullptr);
    return {y, {x, filter, choices}, backward};
  });
  return {result, layout};
}

}  // namespace rtrain::ops
