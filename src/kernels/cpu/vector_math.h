#pragma once

#include <type_traits>

#include "kernels/cpu/wide_vectors.h"

// Elementary functions of vectors of either width.
namespace rtrain::kernels {

template <typename V>
concept FloatVector = std::is_same_v<V, Vec> || std::is_same_v<V, Vec512>;

template <FloatVector V>
using BitsOf = std::conditional_t<std::is_same_v<V, Vec>, BitsVec, BitsVec512>;

template <FloatVector V>
RTRAIN_INLINE V abs(V x) {
  return bits_as<V>(bits_as<BitsOf<V>>(x) & 0x7fffffffU);
}

template <FloatVector V>
RTRAIN_INLINE V with_sign_of(V magnitude, V x) {
  return bits_as<V>(bits_as<BitsOf<V>>(magnitude) | (bits_as<BitsOf<V>>(x) & 0x80000000U));
}

// Within 2e-7 of the true value. It is 0 below -87, so never denormal, and infinite above 88.4. NaN stays NaN.
template <FloatVector V>
RTRAIN_INLINE V exp(V x) {
  const V lowest = splat<V>(-87.0F);
  // Adding 1.5 * 2^23 rounds to an integer and leaves it, with the exponent's bias, in the low bits.
  constexpr float kShift = 12582912.0F + 127.0F;
  const V bounded = min(splat<V>(89.0F), max(lowest, x));
  const V shifted = bounded * 1.44269504F + kShift;
  const V n = shifted - kShift;
  const V r = bounded - n * 0.693359375F + n * 2.12194440e-4F;
  const V series =
      1.0F +
      r * (1.0F + r * (0.49999994F + r * (0.16666521F + r * (0.04166839F + r * (0.00836871F + r * 0.00138146F)))));
  return if_less(x, lowest, V{}, series * bits_as<V>(bits_as<BitsOf<V>>(shifted) << 23));
}

template <FloatVector V>
RTRAIN_INLINE V sigmoid(V x) {
  return 1.0F / (1.0F + exp(-x));
}

template <FloatVector V>
RTRAIN_INLINE V tanh(V x) {
  const V e = exp(-2.0F * abs(x));
  const V square = x * x;
  // Near 0 the quotient would lose digits.
  const V series = x + x * square * (-1.0F / 3 + square * (2.0F / 15 - square * (17.0F / 315)));
  return if_less(square, splat<V>(0.02F), series, with_sign_of((1.0F - e) / (1.0F + e), x));
}

}  // namespace rtrain::kernels
