#include <ATen/ops/empty_like.h>

#include "kernels/cpu/depthwise_conv.h"
#include "ops/differentiable.h"
#include "ops/fast_conv.h"
#include "ops/paths.h"
#include "ops/run_task.h"

namespace rtrain::ops {
namespace {

Tensors depthwise_trial(const at::TensorOptions& options) {
  constexpr int64_t kChannels = 40;
  const LayoutPtr layout = Layout::make({90, 0, 1, 30}, options.device());
  const at::Tensor x = trial_input({layout->rows(), 2 * kChannels}, options, 1).requires_grad_();
  const at::Tensor filter = trial_input({kChannels, 1, 18}, options.dtype(at::kFloat), 2).requires_grad_();
  const at::Tensor bias = trial_input({kChannels}, options.dtype(at::kFloat), 3).requires_grad_();
  const Window window{.size = filter.size(2), .padding = Padding::same};
  return with_gradients(convolve({x, layout}, {filter, bias, window, kChannels, /*gated=*/true}).values,
                        {x, filter, bias});
}

const CudaPath kDepthwisePath("depthwise_conv", &depthwise_trial);

}  // namespace

bool takes_fast_depthwise(const Sequences& input, const TimeConvolution& convolution) {
  const bool is_simple = convolution.groups == convolution.filter.size(0) && convolution.filter.size(1) == 1 &&
                         convolution.window.stride == 1 && convolution.window.dilation == 1;
  return is_simple && (kDepthwisePath.takes(input.values) || (takes_fast_path(input.values) && !convolution.gated));
}

Sequences fast_depthwise_conv(const Sequences& input, const TimeConvolution& convolution) {
  // At stride 1 the padding is the same for every sequence that has frames.
  const auto conv_of = [gated = convolution.gated, left = convolution.window.left(1)](const Tensors& saved) {
    const auto& [x, filter, input_offsets, output_offsets] = unpack<4>(saved);
    return kernels::DepthwiseConv{.x = matrix_of(x),
                                  .gated = gated,
                                  .input_offsets = input_offsets.const_data_ptr<int64_t>(),
                                  .output_offsets = output_offsets.const_data_ptr<int64_t>(),
                                  .sequences = input_offsets.numel() - 1,
                                  .filter = floats_of(filter),
                                  .channels = filter.size(0),
                                  .taps = filter.size(2),
                                  .left = left};
  };
  const auto backward = [conv_of](const at::Tensor& gradient, const Tensors& saved) -> Tensors {
    const auto& [x, filter, input_offsets, output_offsets] = unpack<4>(saved);
    const kernels::DepthwiseConv conv = conv_of(saved);
    const at::Tensor x_gradient = at::empty_like(x);
    const at::Tensor sums = filter.new_empty({filter.numel() + conv.channels});
    const at::Tensor work = x.is_cpu() ? at::Tensor() : sums.new_empty({conv.row_tiles(), sums.numel()});
    run_task(
        kernels::DepthwiseBackward{
            conv, matrix_of(gradient), matrix_of(x_gradient), {floats_of(sums), floats_of(work)}},
        x.device());
    return {x_gradient, sums.slice(0, 0, filter.numel()).view_as(filter), sums.slice(0, filter.numel())};
  };

  const LayoutPtr layout = layout_after(input.layout, convolution.window);
  const at::Tensor x = input.values.contiguous();
  const at::Tensor filter = at_least_float32(convolution.filter).contiguous();
  const at::Tensor bias = float_bias(convolution.bias, convolution.filter);
  const at::Tensor result = differentiable({x, filter, bias}, [&]() -> ForwardResult {
    const Tensors saved{x, filter, input.layout->offsets_on_device(), layout->offsets_on_device()};
    const at::Tensor y = x.new_empty({layout->rows(), filter.size(0)});
    run_task(kernels::DepthwiseForward{conv_of(saved), floats_of(bias), matrix_of(y)}, x.device());
    return {y, saved, backward};
  });
  return {result, layout};
}

}  // namespace rtrain::ops
