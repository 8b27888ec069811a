#pragma once

#include <cuda_runtime.h>

#include "kernels/activation.h"
#include "kernels/cuda/pack.cuh"

namespace rtrain::kernels::cuda {

// A function's value and its derivative. The compiler drops the one that is not used.
template <typename Value>
struct Evaluated {
  Value value;
  Value slope;
};

__device__ __forceinline__ float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }

__device__ __forceinline__ Evaluated<float> swish(float x) {
  const float s = sigmoid(x);
  return {x * s, s + x * s * (1 - s)};
}

// The normal distribution's tail is formula 26.2.17 of Abramowitz and Stegun, which is within 1e-7. It shares its
// exponential with the derivative.
__device__ __forceinline__ Evaluated<float> gelu(float x) {
  const float density = 0.39894228F * __expf(-0.5F * x * x);
  const float t = __fdividef(1, 1 + 0.2316419F * fabsf(x));
  const float tail =
      density * t * (0.31938153F + t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
  const float below = x < 0 ? tail : 1 - tail;
  return {x * below, below + x * density};
}

// x * (1 + tanh(u)) / 2 with u = sqrt(2 / pi) * (x + 0.044715 x^3), which is x * sigmoid(2u).
__device__ __forceinline__ Evaluated<float> gelu_tanh(float x) {
  constexpr float kLinear = 1.5957691216F;
  constexpr float kCubic = kLinear * 0.044715F;
  const float s = sigmoid(x * (kLinear + kCubic * x * x));
  return {x * s, s + x * s * (1 - s) * (kLinear + 3 * kCubic * x * x)};
}

template <typename Function>
__device__ __forceinline__ Evaluated<Pack> evaluate_each(const Pack& x, const Function& function) {
  Evaluated<Pack> result;
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    const Evaluated<float> one = function(x[i]);
    result.value[i] = one.value;
    result.slope[i] = one.slope;
  }
  return result;
}

// Any activation that has a kernel. All threads take the same branch, once for the whole pack. Nan stays nan.
__device__ __forceinline__ Evaluated<Pack> evaluate(Activation activation, const Pack& pack) {
  using One = Evaluated<float>;
  switch (activation) {
    case Activation::relu:
      return evaluate_each(pack, [](float x) { return x <= 0 ? One{0, 0} : One{x, 1}; });
    case Activation::relu_square:
      return evaluate_each(pack, [](float x) { return x <= 0 ? One{0, 0} : One{x * x, 2 * x}; });
    case Activation::gelu:
      return evaluate_each(pack, [](float x) { return gelu(x); });
    case Activation::gelu_tanh:
      return evaluate_each(pack, [](float x) { return gelu_tanh(x); });
    case Activation::swish:
      return evaluate_each(pack, [](float x) { return swish(x); });
    case Activation::sigmoid:
      return evaluate_each(pack, [](float x) {
        const float s = sigmoid(x);
        return One{s, s * (1 - s)};
      });
    case Activation::tanh:
      return evaluate_each(pack, [](float x) {
        const float t = tanhf(x);
        return One{t, 1 - t * t};
      });
    default:
      return {pack, filled(1)};
  }
}

}  // namespace rtrain::kernels::cuda
