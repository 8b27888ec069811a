#pragma once

#include "ops/differentiable.h"
#include "ops/projection.h"

// A projection's low-rank term in the fast paths, which add it to the results of their own products. For a projection
// without one, each function here does nothing and gives undefined tensors.
namespace rtrain::ops {

// The term's two matrices, as inputs of a differentiable operation.
Tensors low_rank_inputs(const Projection& projection);

// result += scale * (x * down) * up, with autograd off. Gives what LowRankBackward needs.
Tensors add_low_rank(const at::Tensor& result, const at::Tensor& x, const Projection& projection);

class LowRankBackward {
 public:
  static constexpr size_t kSaved = 3;

  // `saved` has what add_low_rank gave from the place `first` on, and `gradient` is that of the result.
  LowRankBackward(const Tensors& saved, size_t first, double scale, const at::Tensor& gradient);

  bool is_present() const { return down_.defined(); }
  // The argument may be undefined.
  void add_to_input_gradient(const at::Tensor& input_gradient) const;
  // Those of low_rank_inputs.
  Tensors gradients(const at::Tensor& x) const;

 private:
  at::Tensor down_, narrow_, gradient_, narrow_gradient_;
};

}  // namespace rtrain::ops
