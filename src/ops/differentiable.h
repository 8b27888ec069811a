#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <array>
#include <functional>
#include <vector>

// Operations with a backward pass of their own.
namespace rtrain::ops {

using Tensors = std::vector<at::Tensor>;

// From the result's gradient, which is contiguous, to one for each input; undefined where none is needed. It must not
// change its arguments, nor capture tensors: autograd frees and guards only those that are saved.
using BackwardFunction = std::function<Tensors(const at::Tensor& gradient, const Tensors& saved)>;

struct ForwardResult {
  at::Tensor result;
  Tensors saved;
  BackwardFunction backward;
};

// Runs `forward` with autograd off, and records it if an input needs a gradient. Inputs may be undefined.
at::Tensor differentiable(const Tensors& inputs, const std::function<ForwardResult()>& forward);

// The same for several results. The gradient of a result that nothing has used is undefined, but one at least is not.
struct ForwardResults {
  Tensors results;
  Tensors saved;
  std::function<Tensors(const Tensors& gradients, const Tensors& saved)> backward;
};

Tensors differentiable_results(const Tensors& inputs, const std::function<ForwardResults()>& forward);

inline void append(Tensors& tensors, const Tensors& more) { tensors.insert(tensors.end(), more.begin(), more.end()); }

// For naming the saved tensors in a structured binding.
template <size_t Count>
std::array<at::Tensor, Count> unpack_first(const Tensors& saved) {
  TORCH_INTERNAL_ASSERT(saved.size() >= Count);
  std::array<at::Tensor, Count> tensors;
  std::copy_n(saved.begin(), Count, tensors.begin());
  return tensors;
}

template <size_t Count>
std::array<at::Tensor, Count> unpack(const Tensors& saved) {
  TORCH_INTERNAL_ASSERT(saved.size() == Count);
  return unpack_first<Count>(saved);
}

}  // namespace rtrain::ops
