#include "kernels/cuda/mask.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/tiles.cuh"
#include "kernels/norm.h"

namespace rtrain::kernels::cuda {
namespace {

// Calls use(row, count, fetch_row(row, count)) for this thread's pack of each of its rows. The next row is in flight
// while one is reduced. All threads of a block make the same number of calls; past the last row `count` is 0.
template <typename Fetch, typename Use>
__device__ __forceinline__ void for_norm_rows(const Matrix& x, const Fetch& fetch_row, const Use& use) {
  const int count = pack_count(threadIdx.x * kPack, x.columns);
  const auto count_in = [&](int64_t row) { return row < x.rows ? count : 0; };
  const int64_t step = static_cast<int64_t>(gridDim.x) * blockDim.y;
  int64_t row = blockIdx.x * blockDim.y + threadIdx.y;
  auto next = fetch_row(row, count_in(row));
  for (; row - threadIdx.y < x.rows; row += step) {
    const auto fetched = next;
    next = fetch_row(row + step, count_in(row + step));
    use(row, count_in(row), fetched);
  }
}

// Zeros for a null matrix, and for a thread that has no elements.
template <typename T>
__device__ __forceinline__ Stored<T> fetch_own_pack(const Matrix& matrix, int64_t row, int count) {
  return matrix && count > 0 ? fetch(element<T>(matrix, row, threadIdx.x * kPack), count) : Stored<T>{};
}

// It moves 4 bytes for each 16-bit element, or 8 with bias, dropout and the residual sum: the least possible.
template <typename T, bool WithResidual>
__global__ void __launch_bounds__(NormTiles::kMostWidth, 1) norm_kernel(NormTask task) {
  struct Operands {
    Stored<T> x, stream;
  };
  const ResidualTask& residual = task.residual;
  const int column = threadIdx.x * kPack;
  const int own_columns = pack_count(column, task.x.columns);
  const Pack scale = load(task.norm.scale + column, own_columns);
  const Pack bias = load_optional(task.norm.bias, column, own_columns);
  const Pack residual_bias = WithResidual ? load_optional(residual.bias, column, own_columns) : Pack{};
  const Mask mask = resolved(residual.mask);
  const float share = 1 / static_cast<float>(task.x.columns);
  const auto fetch_row = [&](int64_t row, int count) {
    return WithResidual
               ? Operands{fetch_own_pack<T>(residual.x, row, count), fetch_own_pack<T>(residual.stream, row, count)}
               : Operands{fetch_own_pack<T>(task.x, row, count), {}};
  };
  for_norm_rows(task.x, fetch_row, [&](int64_t row, int count, const Operands& in) {
    Pack x = unpack(in.x);
    if constexpr (WithResidual) {
      // The norm is of the rounded sum, which is what the backward pass reads.
      const Stored<T> sum = rounded<T>(unpack(in.stream) + (x + residual_bias) * mask_factors(mask, row, column));
      store(element<T>(task.x, row, column), sum, count);
      x = unpack(sum);
    }
    const float mean = task.norm.centred ? block_sum(sum_of(x)) * share : 0;
    const Pack distance = first_of(x - mean, count);
    const float factor = rsqrtf(block_sum(sum_of(distance * distance)) * share + task.norm.eps);
    store(element<T>(task.y, row, column), distance * factor * scale + bias, count);
    if (threadIdx.x == 0 && count > 0) {
      task.statistics[2 * row] = mean;
      task.statistics[2 * row + 1] = factor;
    }
  });
}

// It moves 6 bytes for each 16-bit element, or 10 with the residual: the least possible.
template <typename T>
__global__ void __launch_bounds__(NormTiles::kMostWidth, 1) norm_backward_kernel(NormBackwardTask task) {
  struct Operands {
    Stored<T> x, y_gradient;
    float mean, factor;
  };
  const NormBackwardTask::Residual& residual = task.residual;
  const int64_t size = task.x.columns;
  const int column = threadIdx.x * kPack;
  const Pack scale = load(task.norm.scale + column, pack_count(column, size));
  const Mask mask = resolved(residual.mask);
  const float share = 1 / static_cast<float>(size);
  Pack scale_sums = {};
  Pack bias_sums = {};
  Pack masked_sums = {};
  const auto fetch_row = [&](int64_t row, int count) {
    return Operands{fetch_own_pack<T>(task.x, row, count), fetch_own_pack<T>(task.y_gradient, row, count),
                    count > 0 ? task.statistics[2 * row] : 0, count > 0 ? task.statistics[2 * row + 1] : 0};
  };
  for_norm_rows(task.x, fetch_row, [&](int64_t row, int count, const Operands& in) {
    // It arrives during the reduction.
    const Stored<T> other_gradient = fetch_own_pack<T>(residual.other_gradient, row, count);
    const Pack normalized = (unpack(in.x) - in.mean) * in.factor;
    const Pack y_gradient = unpack(in.y_gradient);
    scale_sums += y_gradient * normalized;
    bias_sums += y_gradient;
    const Pack scaled = y_gradient * scale;
    float sums[] = {sum_of(scaled), sum_of(scaled * normalized)};
    block_reduce(sums, Plus{});
    const float shift = task.norm.centred ? sums[0] * share : 0;
    const Pack x_gradient = (scaled - shift - normalized * (sums[1] * share)) * in.factor + unpack(other_gradient);
    store(element<T>(task.x_gradient, row, column), x_gradient, count);
    const Pack masked = x_gradient * mask_factors(mask, row, column);
    masked_sums += masked;
    if (residual.masked_gradient) {
      store(element<T>(residual.masked_gradient, row, column), masked, count);
    }
  });
  float* part = task.sums.work + blockIdx.x * task.sets() * size;
#pragma unroll 1
  for (int set = 0; set < task.sets(); ++set) {
    const Pack sums = make_pack([&](int i) {
      return set == 0 ? scale_sums[i] : set == 1 ? bias_sums[i] : masked_sums[i];
    });
    store_column_sums<NormTiles::kMostWidth>(sums, part + set * size, 0, size);
  }
}

Grid norm_grid(const NormTiles& tiles) {
  return {dim3(static_cast<unsigned>(tiles.parts)), dim3(tiles.width, tiles.height)};
}

void launch_norm(const NormTask& task, CudaStream stream) {
  // Without sums more blocks cost little, and they even out the end.
  const Grid grid = norm_grid({task.x.rows, task.x.columns, 4 * NormTiles::kMostThreads});
  with_element_type(task.x.values.type, [&]<typename T>(T) {
    launch("norm", task.residual.x ? norm_kernel<T, true> : norm_kernel<T, false>, grid, stream, task);
  });
}

void launch_norm_backward(const NormBackwardTask& task, CudaStream stream) {
  const Grid grid = norm_grid({task.x.rows, task.x.columns});
  with_element_type(task.x.values.type,
                    [&]<typename T>(T) { launch("norm_backward", norm_backward_kernel<T>, grid, stream, task); });
  add_parts(task.sums, grid.blocks.x, task.sets() * task.x.columns, stream);
}

const CudaKernel<NormTask> kNorm(&launch_norm);
const CudaKernel<NormBackwardTask> kNormBackward(&launch_norm_backward);

}  // namespace
}  // namespace rtrain::kernels::cuda
