// Operators that a GPU treats otherwise than the CPU does.

#include <ATen/TensorOperators.h>
#include <ATen/ops/_log_softmax_backward_data.h>
#include <ATen/ops/_softmax_backward_data.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/native_layer_norm.h>

#include "stand_in/device/cuda_only.h"
#include "stand_in/emulator/events.h"

namespace rtrain::stand_in {
namespace {

Results assert_on_device(const Arguments& call) {
  if (!call.tensor("self").is_nonzero()) {
    emulator::fail_device(call.values().size() > 1 ? call["assert_msg"].toStringView() : "an assertion failed");
  }
  return {};
}

const CudaOnly kAssert("aten::_assert_async", &assert_on_device);
const CudaOnly kAssertWithMessage("aten::_assert_async.msg", &assert_on_device);
const CudaOnly kRecordStream("aten::record_stream", [](const Arguments&) { return Results(); }, {.launches = 0});

// The CPU also takes float32 parameters for a 16-bit input.
Results layer_norm_of_one_type(const Arguments& call) {
  const at::Tensor input = call.tensor("input");
  for (const at::Tensor& parameter : {call.tensor("weight"), call.tensor("bias")}) {
    TORCH_CHECK(!parameter.defined() || parameter.scalar_type() == input.scalar_type(), "expected scalar type ",
                input.scalar_type(), " but found ", parameter.scalar_type());
  }
  const auto [output, mean, inverse_deviation] =
      at::native_layer_norm(input, call["normalized_shape"].toIntVector(), call.tensor("weight"), call.tensor("bias"),
                            call["eps"].toDouble());
  return {output, mean, inverse_deviation};
}

const CudaOnly kLayerNorm("aten::native_layer_norm", &layer_norm_of_one_type);

// Only a GPU goes from float16 to float32 within a softmax.
template <bool kLog>
Results softmax(const Arguments& call) {
  const at::Tensor x = call["half_to_float"].toBool() ? call.tensor("self").to(at::kFloat) : call.tensor("self");
  return {kLog ? x.log_softmax(call["dim"].toInt()) : x.softmax(call["dim"].toInt())};
}

template <auto kBackward>
Results softmax_backward(const Arguments& call) {
  const at::Tensor output = call.tensor("output");
  return {kBackward(call.tensor("grad_output"), output, call["dim"].toInt(), output.scalar_type())
              .to(call["input_dtype"].toScalarType())};
}

const CudaOnly kSoftmax("aten::_softmax", &softmax<false>);
const CudaOnly kLogSoftmax("aten::_log_softmax", &softmax<true>);
const CudaOnly kSoftmaxBackward("aten::_softmax_backward_data", &softmax_backward<&at::_softmax_backward_data>);
const CudaOnly kLogSoftmaxBackward("aten::_log_softmax_backward_data",
                                   &softmax_backward<&at::_log_softmax_backward_data>);

// Without cuDNN, LibTorch's LSTM takes one of these for each frame. The gates are input, forget, candidate and output.
Results lstm_cell(const Arguments& call) {
  const at::ScalarType type = call.tensor("cx").scalar_type();
  at::Tensor sums = call.tensor("input_gates").to(at::kFloat) + call.tensor("hidden_gates");
  if (call.tensor("input_bias").defined()) {
    sums = sums + call.tensor("input_bias") + call.tensor("hidden_bias");
  }
  const std::vector<at::Tensor> parts = sums.chunk(4, 1);
  const std::vector<at::Tensor> gates{parts[0].sigmoid(), parts[1].sigmoid(), parts[2].tanh(), parts[3].sigmoid()};
  const at::Tensor cell = gates[1] * call.tensor("cx") + gates[0] * gates[2];
  return {(gates[3] * cell.tanh()).to(type), cell.to(type), at::cat(gates, 1).to(type)};
}

Results lstm_cell_backward(const Arguments& call) {
  const at::ScalarType type = call.tensor("cx").scalar_type();
  const at::Tensor squashed = call.tensor("cy").to(at::kFloat).tanh();
  const auto gradient_of = [&](std::string_view name) {
    return call.tensor(name).defined() ? call.tensor(name).to(at::kFloat) : squashed.new_zeros(squashed.sizes());
  };
  const auto slope = [](const at::Tensor& sigmoid) { return sigmoid * (1 - sigmoid); };
  const std::vector<at::Tensor> gates = call.tensor("workspace").to(at::kFloat).chunk(4, 1);
  const at::Tensor of_output = gradient_of("grad_hy");
  const at::Tensor of_cell = gradient_of("grad_cy") + of_output * gates[3] * (1 - squashed.square());
  const at::Tensor of_sums =
      at::cat({of_cell * gates[2] * slope(gates[0]), of_cell * call.tensor("cx") * slope(gates[1]),
               of_cell * gates[0] * (1 - gates[2].square()), of_output * squashed * slope(gates[3])},
              1);
  return {of_sums.to(type), (of_cell * gates[1]).to(type),
          call["has_bias"].toBool() ? of_sums.sum(0).to(type) : at::Tensor()};
}

const CudaOnly kLstmCell("aten::_thnn_fused_lstm_cell", &lstm_cell);
const CudaOnly kLstmCellBackward("aten::_thnn_fused_lstm_cell_backward_impl", &lstm_cell_backward, {.launches = 2});

}  // namespace
}  // namespace rtrain::stand_in
