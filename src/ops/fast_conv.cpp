#include "ops/fast_conv.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>

#include "kernels/conv.h"
#include "kernels/depthwise_conv.h"
#include "ops/kept_value.h"
#include "ops/paths.h"

namespace rtrain::ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

at::Tensor float_bias(const at::Tensor& bias, const at::Tensor& filter) {
  return bias.defined() ? widened(bias).contiguous() : at::zeros({filter.size(0)}, at::kFloat);
}

struct DepthwiseShape {
  LayoutPtr input;
  LayoutPtr output;
  Window window;

  kernels::DepthwiseTask task(const at::Tensor& filter) const {
    return {input->offsets(), output->offsets(), window, matrix_of(filter)};
  }
};

// The filter is [taps, channels].
struct DepthwiseConv : torch::autograd::Function<DepthwiseConv> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& filter,
                            const at::Tensor& bias, const DepthwiseShape& shape) {
    at::Tensor y = at::empty({shape.output->rows(), x.size(1)}, x.options());
    kernels::depthwise_forward(shape.task(filter), matrix_of(x), values_of(bias), matrix_of(y));
    context->save_for_backward({x, filter});
    context->saved_data["shape"] = keep_value(shape);
    return y;
  }

  static variable_list backward(AutogradContext* context, variable_list given) {
    const variable_list saved = context->get_saved_variables();
    const at::Tensor& x = saved[0];
    const at::Tensor& filter = saved[1];
    const at::Tensor y_gradient = given[0].contiguous();
    const at::Tensor x_gradient = at::empty_like(x);
    const std::vector<float> sums =
        kernels::depthwise_backward(kept_value<DepthwiseShape>(context->saved_data["shape"]).task(filter), matrix_of(x),
                                    matrix_of(y_gradient), matrix_of(x_gradient));
    const c10::ArrayRef<float> rows(sums);
    return {x_gradient,
            gradient_like(filter, rows.slice(0, filter.numel())),
            gradient_like(filter[0], rows.slice(filter.numel())),
            {}};
  }
};

struct ImageConv : torch::autograd::Function<ImageConv> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& filter,
                            const at::Tensor& bias, const kernels::ConvTask& task, int64_t rows, bool for_backward) {
    const kernels::ConvFinish& finish = task.finish;
    at::Tensor y = at::empty({rows, finish.pool.outputs(finish.features), finish.channels}, x.options());
    const at::Tensor choices = at::empty({for_backward ? rows : 0, finish.choices_per_frame()}, at::kByte);
    kernels::conv_forward(task, values_of(x), filter.const_data_ptr<float>(), bias.const_data_ptr<float>(),
                          values_of(y), for_backward ? choices.mutable_data_ptr<uint8_t>() : nullptr);
    context->save_for_backward({x, filter, choices});
    context->saved_data["task"] = keep_value(task);
    return y;
  }

  static variable_list backward(AutogradContext* context, variable_list given) {
    const auto& task = kept_value<kernels::ConvTask>(context->saved_data["task"]);
    const variable_list saved = context->get_saved_variables();
    const at::Tensor& x = saved[0];
    const at::Tensor& filter = saved[1];
    const at::Tensor y_gradient = given[0].contiguous();
    const at::Tensor x_gradient = context->needs_input_grad(0) ? at::empty_like(x) : at::Tensor();
    const at::Tensor filter_gradient = at::empty_like(filter);
    const at::Tensor bias_gradient = at::empty({task.finish.channels}, at::kFloat);
    kernels::conv_backward(
        task, values_of(x), filter.const_data_ptr<float>(), saved[2].const_data_ptr<uint8_t>(), values_of(y_gradient),
        {values_of(x_gradient), filter_gradient.mutable_data_ptr<float>(), bias_gradient.mutable_data_ptr<float>()});
    return {x_gradient, filter_gradient, bias_gradient, {}, {}, {}};
  }
};

// From [out, in, time, feature] to what the kernel takes. Autograd carries the gradient back.
at::Tensor mapped_filter(const at::Tensor& filter, const kernels::ConvScheme& scheme) {
  const at::Tensor map = at::empty({scheme.slots(), filter.size(3)}, at::kFloat);
  auto* element = map.mutable_data_ptr<float>();
  for (const std::vector<float>& row : scheme.filter) {
    element = std::ranges::copy(row, element).out;
  }
  const at::Tensor slots = map.mm(widened(filter).permute({3, 2, 1, 0}).flatten(1));
  return slots.view({scheme.parts(), scheme.slots() / scheme.parts(), filter.size(2), -1}).transpose(1, 2).contiguous();
}

}  // namespace

Sequences fast_depthwise_conv(const Sequences& x, const TimeConvolution& convolution) {
  const DepthwiseShape shape{x.layout, layout_after(x.layout, convolution.window), convolution.window};
  const at::Tensor filter = widened(convolution.filter).squeeze(1).t().contiguous();
  return {DepthwiseConv::apply(x.values.contiguous(), filter, float_bias(convolution.bias, convolution.filter), shape),
          shape.output};
}

Sequences fast_image_conv(const Sequences& x, const ImageConvolution& convolution) {
  const int64_t features = x.values.size(1);
  const int64_t channels = x.values.size(2);
  const kernels::ConvTask task{.lengths = x.layout->lengths(),
                               .features = features,
                               .channels = channels,
                               .time = convolution.time,
                               .feature = convolution.feature,
                               .scheme = kernels::ConvScheme::choose(convolution.feature, features, channels),
                               .finish = {.features = convolution.feature.outputs(features),
                                          .channels = convolution.filter.size(0),
                                          .relu = convolution.activation == Activation::kRelu,
                                          .pool = convolution.feature_pool}};
  const LayoutPtr layout = layout_after(x.layout, convolution.time);
  const bool for_backward = needs_gradient({x.values, convolution.filter, convolution.bias});
  return {ImageConv::apply(x.values.contiguous(), mapped_filter(convolution.filter, task.scheme),
                           float_bias(convolution.bias, convolution.filter), task, layout->rows(), for_backward),
          layout};
}

}  // namespace rtrain::ops
