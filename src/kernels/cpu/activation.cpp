#include "kernels/cpu/activation.h"

#include "kernels/cpu/column_sums.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/row_mask.h"
#include "kernels/cpu/vector_math.h"

namespace rtrain::kernels {
namespace {

// A function's value and its derivative.
template <typename V>
struct Point {
  V value;
  V slope;
};

// The normal distribution's tail is formula 26.2.17 of Abramowitz and Stegun, which is within 1e-7.
template <typename V>
RTRAIN_INLINE Point<V> gelu(V x) {
  const V density = 0.39894228F * exp(-0.5F * x * x);
  const V t = 1.0F / (1.0F + 0.2316419F * abs(x));
  const V tail =
      density * t * (0.31938153F + t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
  const V below = if_less(x, V{}, tail, 1.0F - tail);
  return {x * below, below + x * density};
}

// x * (1 + tanh(u)) / 2 with u = sqrt(2 / pi) * (x + 0.044715 x^3), which is x * sigmoid(2u).
template <typename V>
RTRAIN_INLINE Point<V> gelu_tanh(V x) {
  constexpr float kLinear = 1.5957691216F;
  constexpr float kCubic = kLinear * 0.044715F;
  const V s = sigmoid(x * (kLinear + kCubic * x * x));
  return {x * s, s + x * s * (1.0F - s) * (kLinear + 3 * kCubic * x * x)};
}

template <typename V>
RTRAIN_INLINE Point<V> evaluate(Activation activation, V x) {
  switch (activation) {
    case Activation::relu:
      return {max(V{}, x), if_at_most(x, V{}, V{}, splat<V>(1))};
    case Activation::relu_square: {
      const V positive = max(V{}, x);
      return {positive * positive, 2.0F * positive};
    }
    case Activation::gelu:
      return gelu(x);
    case Activation::gelu_tanh:
      return gelu_tanh(x);
    case Activation::swish: {
      const V s = sigmoid(x);
      return {x * s, s + x * s * (1.0F - s)};
    }
    case Activation::sigmoid: {
      const V s = sigmoid(x);
      return {s, s * (1.0F - s)};
    }
    case Activation::tanh: {
      const V t = tanh(x);
      return {t, 1.0F - t * t};
    }
    default:
      return {x, splat<V>(1)};
  }
}

}  // namespace

void run(const ActivationTask& task) {
  const Matrix x = task.x;
  const Matrix y = task.y;
  parallel_for(y.rows, rows_per_task(y.columns), [&]<typename Lanes>(int64_t begin, int64_t end, Lanes lanes) {
    using V = typename Lanes::Vector;
    const auto [activation, gated, gate, mask] = task.function;
    for (int64_t row = begin; row < end; ++row) {
      const RowMask factors(mask, row);
      const Floats a = x[row];
      const Floats b = a + y.columns;
      const Floats out = y[row];
      for_each_vector(
          y.columns,
          [&](int64_t i, auto n) {
            V value = evaluate(activation, load(a + i, n)).value * factors.at(i, lanes);
            if (gated) {
              value *= evaluate(gate, load(b + i, n)).value;
            }
            store(out + i, value, n);
          },
          lanes);
    }
  });
}

void run(const ActivationBackwardTask& task) {
  const Matrix x = task.forward.x;
  const Matrix y = task.forward.y;
  const Matrix y_gradient = task.y_gradient;
  const Matrix x_gradient = task.x_gradient;
  const int64_t size = y_gradient.columns;
  parallel_sums_into(task.bias_gradient.sums, x.rows, rows_per_task(size), x.columns,
                     [&]<typename Lanes>(int64_t begin, int64_t end, float* sums, Lanes lanes) {
                       using V = typename Lanes::Vector;
                       const auto [activation, gated, gate, mask] = task.forward.function;
                       for (int64_t row = begin; row < end; ++row) {
                         const RowMask factors(mask, row);
                         const Floats in = x[row];
                         const Floats in_gradient = x_gradient[row];
                         const Floats out = y ? y[row] : Floats();
                         const Floats out_gradient = y_gradient[row];
                         for_each_vector(
                             size,
                             [&](int64_t i, auto n) {
                               const auto give_gradient = [&](int64_t column, V gradient) {
                                 store(in_gradient + column, gradient, n);
                                 store(sums + column, load(sums + column, lanes) + first_lanes(gradient, n));
                               };
                               const V gradient = load(out_gradient + i, n);
                               const Point<V> a = evaluate(activation, load(in + i, n));
                               V factor = factors.at(i, lanes);
                               if (gated) {
                                 const Point<V> b = evaluate(gate, load(in + (size + i), n));
                                 give_gradient(size + i, gradient * factor * a.value * b.slope);
                                 factor *= b.value;
                               }
                               give_gradient(i, gradient * factor * a.slope);
                               if (out) {
                                 store(out + i, a.value * factor, n);
                               }
                             },
                             lanes);
                       }
                     });
}

}  // namespace rtrain::kernels
