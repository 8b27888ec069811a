#include "ops/rotary.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include "kernels/cpu/rotation.h"
#include "ops/differentiable.h"
#include "ops/paths.h"

namespace rtrain::ops {
namespace {

const at::Tensor& rotary_table(const Rotary& rotary, int64_t length, at::Device device) {
  return sinusoids({.count = rotary.pairs, .divisor = rotary.pairs, .base = rotary.base}, length, device);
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
    kernels::rotate({rotation, from.size(2), row_positions.const_data_ptr<int64_t>(), direction,
                     matrix_of(from.flatten(1)), matrix_of(to.flatten(1))});
    return to;
  };
  const auto backward = [turn](const at::Tensor& gradient, const Tensors& saved) -> Tensors {
    return {turn(gradient, saved[0], -1)};
  };
  return differentiable({x}, [&]() -> ForwardResult { return {turn(x, positions, 1), {positions}, backward}; });
}

}  // namespace

kernels::Rotation Rotary::rotation(int64_t length) const {
  return {rotary_table(*this, length, at::kCPU).const_data_ptr<float>(), pairs, interleaved};
}

at::Tensor rotate(const at::Tensor& x, const at::Tensor& positions, int64_t length, const Rotary& rotary) {
  TORCH_CHECK(x.dim() == 3 && x.size(0) == positions.numel() && rotary.pairs > 0 && 2 * rotary.pairs <= x.size(2),
              "cannot turn ", rotary.pairs, " pairs at ", positions.numel(), " positions in heads of shape ",
              x.sizes());
  return takes_fast_path(x) ? fast_rotate(x.contiguous(), positions.contiguous(), rotary.rotation(length))
                            : plain_rotate(x, positions, length, rotary);
}

}  // namespace rtrain::ops
