#include "ops/rotary.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include "base/error.h"
#include "kernels/cpu/rotation.h"
#include "ops/cuda_path.h"
#include "ops/differentiable.h"
#include "ops/paths.h"
#include "ops/run_task.h"
#include "ops/transfer.h"

namespace rtrain::ops {
namespace {

const at::Tensor& rotary_table(const Rotary& rotary, int64_t length, at::Device device) {
  if (length > rotary.max_length.value_or(length)) {
    throw Error("a sequence of {} frames is longer than the max_length of the rotary positions, {}", length,
                *rotary.max_length);
  }
  return sinusoids({rotary.pairs, rotary.pairs, rotary.base, rotary.scaling}, length, device);
}

at::Tensor plain_rotate(const at::Tensor& x, const at::Tensor& positions, int64_t length, const Rotary& rotary) {
  const int64_t turned = 2 * rotary.pairs;
  if (turned < x.size(2)) {
    const std::vector<at::Tensor> parts = x.split_with_sizes({turned, x.size(2) - turned}, 2);
    return at::cat({plain_rotate(parts[0], positions, length, rotary), parts[1]}, 2);
  }
  const std::vector<at::Tensor> waves =
      rotary_table(rotary, length, x.device()).index_select(0, positions).unsqueeze(1).chunk(2, 2);
  const at::Tensor& sin = waves[0];
  const at::Tensor& cos = waves[1];
  const int64_t axis = rotary.interleaved ? 3 : 2;
  const std::vector<at::Tensor> pair =
      (rotary.interleaved ? x.unflatten(2, {rotary.pairs, 2}) : x.unflatten(2, {2, rotary.pairs})).unbind(axis);
  return at::stack({pair[0] * cos - pair[1] * sin, pair[0] * sin + pair[1] * cos}, axis).flatten(2).to(x.scalar_type());
}

at::Tensor fast_rotate(const at::Tensor& x, const at::Tensor& positions, const kernels::Rotation& rotation) {
  const auto turn = [rotation](const at::Tensor& from, const at::Tensor& row_positions, float direction) {
    at::Tensor to = from.new_empty(from.sizes());
    const auto heads = [](const at::Tensor& y) {
      return kernels::HeadRows{values_of(y), y.size(1) * y.size(2), y.size(2)};
    };
    kernels::RotationTask task = {rotation, from.size(2), row_positions.const_data_ptr<int64_t>(), direction};
    task.parts[0] = {heads(from), heads(to), from.size(0), from.size(1), true};
    run_task(task, from.device());
    return to;
  };
  const auto backward = [turn](const at::Tensor& gradient, const Tensors& saved) -> Tensors {
    return {turn(gradient, saved[0], -1)};
  };
  return differentiable({x}, [&]() -> ForwardResult { return {turn(x, positions, 1), {positions}, backward}; });
}

std::vector<at::Tensor> rotation_trial(const at::TensorOptions& options) {
  const at::Tensor x = trial_input({3, 2, 20}, options, 1).requires_grad_();
  const at::Tensor positions = to_device({1, 2, 7}, options.device());
  at::Tensor turned = x;
  for (const Rotary& rotary : {Rotary{10, true}, Rotary{8, false}, Rotary{5, false}}) {
    turned = rotate(turned, positions, 8, rotary);
  }
  return with_gradients(turned, {x});
}

const CudaPath kRotationPath("rotary positions", &rotation_trial);

}  // namespace

kernels::Rotation Rotary::rotation(int64_t length, at::Device device) const {
  return {rotary_table(*this, length, device).const_data_ptr<float>(), pairs, interleaved};
}

at::Tensor rotate(const at::Tensor& x, const at::Tensor& positions, int64_t length, const Rotary& rotary) {
  TORCH_CHECK(x.dim() == 3 && x.size(0) == positions.numel() && rotary.pairs > 0 && 2 * rotary.pairs <= x.size(2),
              "cannot turn ", rotary.pairs, " pairs at ", positions.numel(), " positions in heads of shape ",
              x.sizes());
  return takes_fast_path(x) || kRotationPath.takes(x)
             ? fast_rotate(x.contiguous(), positions.contiguous(), rotary.rotation(length, x.device()))
             : plain_rotate(x, positions, length, rotary);
}

}  // namespace rtrain::ops
