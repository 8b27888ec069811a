#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/mask.cuh"
#include "kernels/cuda/tiles.cuh"

namespace rtrain::kernels::cuda {
namespace {

// A pack of each half of a row of x. The second is there only with a gate.
template <typename T>
struct Halves {
  Stored<T> a, b;
};

template <typename T, bool Gated>
__device__ __forceinline__ Halves<T> fetch_halves(const Matrix& x, int64_t row, int64_t column, int count) {
  const T* a = element<T>(x, row, column);
  return {fetch(a, count), Gated ? fetch(a + x.columns / 2, count) : Stored<T>{}};
}

// Bias, activation or gate, and dropout. It moves 4 bytes for each 16-bit result, or 6 with a gate: the least possible.
template <typename T, bool Gated>
__global__ void __launch_bounds__(Tiles::kThreads) activation_kernel(ActivationTask task) {
  const MaskedActivation& function = task.function;
  const int64_t size = task.y.columns;
  const int64_t column = tile_column();
  const int count = pack_count(column, size);
  const Mask mask = resolved(function.mask);
  const Pack a_bias = load_optional(task.bias, column, count);
  const Pack b_bias = Gated ? load_optional(task.bias, size + column, count) : Pack{};
  for_tile_rows<(Gated ? 2 : 4)>(
      count > 0 ? task.x.rows : 0, [&](int64_t row) { return fetch_halves<T, Gated>(task.x, row, column, count); },
      [&](int64_t row, const Halves<T>& x) {
        Pack y = evaluate(function.activation, unpack(x.a) + a_bias).value * mask_factors(mask, row, column);
        if constexpr (Gated) {
          y *= evaluate(function.gate, unpack(x.b) + b_bias).value;
        }
        store(element<T>(task.y, row, column), y, count);
      });
}

// Their gradients, that of the bias included. It moves 6 bytes for each 16-bit result, or 10 with a gate: the least
// possible. Computing y again takes 2 more.
template <typename T, bool Gated>
__global__ void __launch_bounds__(Tiles::kThreads) activation_backward_kernel(ActivationBackwardTask task) {
  struct Operands {
    Halves<T> x;
    Stored<T> y_gradient;
  };
  const ActivationTask& forward = task.forward;
  const int64_t size = task.y_gradient.columns;
  const int64_t column = tile_column();
  const int count = pack_count(column, size);
  const Mask mask = resolved(forward.function.mask);
  const Pack a_bias = load_optional(forward.bias, column, count);
  const Pack b_bias = Gated ? load_optional(forward.bias, size + column, count) : Pack{};
  Pack a_sums = {};
  Pack b_sums = {};
  const auto fetch_row = [&](int64_t row) {
    return Operands{fetch_halves<T, Gated>(forward.x, row, column, count),
                    fetch(element<T>(task.y_gradient, row, column), count)};
  };
  for_tile_rows<2>(count > 0 ? forward.x.rows : 0, fetch_row, [&](int64_t row, const Operands& in) {
    const Pack y_gradient = unpack(in.y_gradient);
    const Evaluated<Pack> a = evaluate(forward.function.activation, unpack(in.x.a) + a_bias);
    Pack factor = mask_factors(mask, row, column);
    if constexpr (Gated) {
      const Evaluated<Pack> b = evaluate(forward.function.gate, unpack(in.x.b) + b_bias);
      const Pack b_gradient = y_gradient * factor * a.value * b.slope;
      store(element<T>(task.x_gradient, row, size + column), b_gradient, count);
      b_sums += b_gradient;
      factor *= b.value;
    }
    const Pack a_gradient = y_gradient * factor * a.slope;
    store(element<T>(task.x_gradient, row, column), a_gradient, count);
    a_sums += a_gradient;
    if (forward.y) {
      store(element<T>(forward.y, row, column), a.value * factor, count);
    }
  });
  if (task.bias_gradient.sums != nullptr) {
    store_tile_sums(a_sums, task.bias_gradient.work, size, 0, Gated ? 2 : 1);
    if constexpr (Gated) {
      store_tile_sums(b_sums, task.bias_gradient.work, size, 1, 2);
    }
  }
}

void launch_activation(const ActivationTask& task, CudaStream stream) {
  with_element_type(task.x.values.type, [&]<typename T>(T) {
    launch("activation", task.function.gated ? activation_kernel<T, true> : activation_kernel<T, false>,
           grid_of({task.y.rows, task.y.columns}), stream, task);
  });
}

void launch_activation_backward(const ActivationBackwardTask& task, CudaStream stream) {
  const Tiles tiles(task.y_gradient.rows, task.y_gradient.columns);
  with_element_type(task.y_gradient.values.type, [&]<typename T>(T) {
    launch("activation_backward",
           task.forward.function.gated ? activation_backward_kernel<T, true> : activation_backward_kernel<T, false>,
           grid_of(tiles), stream, task);
  });
  add_parts(task.bias_gradient, tiles.parts, task.x_gradient.columns, stream);
}

const CudaKernel<ActivationTask> kActivation(&launch_activation);
const CudaKernel<ActivationBackwardTask> kActivationBackward(&launch_activation_backward);

}  // namespace
}  // namespace rtrain::kernels::cuda
