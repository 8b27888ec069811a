#include "kernels/batch_norm.h"
#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/tiles.cuh"

// In training, each direction takes one pass for its sums over the rows and one for its result. The second finds the
// activations of a usual batch in the L2 cache.
namespace rtrain::kernels::cuda {
namespace {

// Eight floats are a sector of memory.
constexpr int kMergedColumns = 8;
constexpr int kMergedAtOnce = 32;

// Of some rows of a column. Unlike sums of squares, these lose no digits to a large mean.
struct Deviations {
  float count = 0;
  float mean = 0;
  // The sum of the squared differences from the mean.
  float squares = 0;
};

// Those of both sets of rows together. Either may be empty.
__device__ __forceinline__ Deviations merged(const Deviations& a, const Deviations& b) {
  const float count = a.count + b.count;
  const float share = a.count == 0 ? 1 : __fdividef(b.count, count);
  const float difference = b.mean - a.mean;
  return {count, a.mean + difference * share, a.squares + b.squares + difference * (difference * (a.count * share))};
}

__device__ __forceinline__ bool is_real(const float* real_rows, int64_t row) {
  return real_rows == nullptr || real_rows[row] != 0;
}

// Reads each element once, which is the least possible.
template <typename T>
__global__ void __launch_bounds__(Tiles::kThreads) part_moments_kernel(BatchMoments task) {
  struct Row {
    Stored<T> x;
    bool real;
  };
  // The spare element keeps adjacent threads on different banks.
  __shared__ float means[Tiles::kThreads][kPack + 1], squares[Tiles::kThreads][kPack + 1], counts[Tiles::kThreads];
  const int64_t column = tile_column();
  const int count = pack_count(column, task.x.columns);
  float rows = 0;
  Pack mean = {}, square = {};
  for_tile_rows(
      count > 0 ? task.x.rows : 0,
      [&](int64_t row) { return Row{fetch(element<T>(task.x, row, column), count), is_real(task.real_rows, row)}; },
      [&](int64_t, const Row& row) {
        if (row.real) {
          const Pack x = unpack(row.x);
          const Pack difference = x - mean;
          rows += 1;
          mean += difference * __fdividef(1, rows);
          square += difference * (x - mean);
        }
      });

  const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
  counts[thread] = rows;
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    means[thread][i] = mean[i];
    squares[thread][i] = square[i];
  }
  __syncthreads();
  const int64_t merged_column = static_cast<int64_t>(blockIdx.x) * blockDim.x * kPack + thread;
  if (thread < blockDim.x * kPack && merged_column < task.x.columns) {
    Deviations all;
    for (unsigned y = 0; y < blockDim.y; ++y) {
      const unsigned other = y * blockDim.x + thread / kPack;
      all = merged(all, {counts[other], means[other][thread % kPack], squares[other][thread % kPack]});
    }
    float* const part = task.work + blockIdx.y * BatchMoments::kSets * task.x.columns + merged_column;
    part[0] = all.count;
    part[task.x.columns] = all.mean;
    part[2 * task.x.columns] = all.squares;
  }
}

// Reads the parts once, from the L2 cache: at most 3 megabytes, whatever the number of rows.
__global__ void __launch_bounds__(kMergedColumns* kMergedAtOnce)
    merge_moments_kernel(BatchMoments task, int64_t parts) {
  __shared__ float of_threads[BatchMoments::kSets][kMergedAtOnce][kMergedColumns];
  const int64_t columns = task.x.columns;
  const int64_t column = static_cast<int64_t>(blockIdx.x) * kMergedColumns + threadIdx.x;
  Deviations all;
  if (column < columns) {
#pragma unroll 4
    for (int64_t i = threadIdx.y; i < parts; i += kMergedAtOnce) {
      const float* const part = task.work + i * BatchMoments::kSets * columns + column;
      all = merged(all, {part[0], part[columns], part[2 * columns]});
    }
  }
  of_threads[0][threadIdx.y][threadIdx.x] = all.count;
  of_threads[1][threadIdx.y][threadIdx.x] = all.mean;
  of_threads[2][threadIdx.y][threadIdx.x] = all.squares;
  __syncthreads();
  if (threadIdx.y == 0 && column < columns) {
#pragma unroll
    for (int y = 1; y < kMergedAtOnce; ++y) {
      all = merged(all, {of_threads[0][y][threadIdx.x], of_threads[1][y][threadIdx.x], of_threads[2][y][threadIdx.x]});
    }
    task.mean[column] = all.mean;
    task.variance[column] = all.squares / all.count;
  }
}

// The norm of a thread's columns.
class PackNorm {
 public:
  __device__ __forceinline__ PackNorm(const ColumnNorm& norm, int64_t column, int count)
      : mean_(load(norm.mean + column, count)),
        gamma_(load(norm.gamma + column, count)),
        beta_(load(norm.beta + column, count)),
        activation_(norm.swish ? Activation::swish : Activation::identity) {
    const Pack variance = load(norm.variance + column, count);
    scale_ = make_pack([&](int i) { return rsqrtf(variance[i] + norm.eps); });
  }

  __device__ __forceinline__ Pack standardize(const Pack& x) const { return (x - mean_) * scale_; }
  // The slope is by the result of the affine map.
  __device__ __forceinline__ Evaluated<Pack> output(const Pack& standard) const {
    return evaluate(activation_, standard * gamma_ + beta_);
  }
  // The derivative of the affine map's result by x, at fixed moments.
  __device__ __forceinline__ Pack gain() const { return scale_ * gamma_; }

 private:
  Pack mean_, scale_, gamma_, beta_;
  Activation activation_;
};

// The norm and swish. It moves 4 bytes for each 16-bit element, which is the least possible.
template <typename T>
__global__ void __launch_bounds__(Tiles::kThreads) batch_norm_forward_kernel(BatchNormForward task) {
  const int64_t column = tile_column();
  const int count = pack_count(column, task.x.columns);
  const PackNorm norm(task.norm, column, count);
  for_tile_rows(
      count > 0 ? task.x.rows : 0, [&](int64_t row) { return fetch(element<T>(task.x, row, column), count); },
      [&](int64_t row, const Stored<T>& x) {
        store(element<T>(task.y, row, column), norm.output(norm.standardize(unpack(x))).value, count);
      });
}

// Calls use(row, is real, standardized x, gradient of the affine map's result) for each of the thread's rows.
template <typename T, typename Use>
__device__ __forceinline__ void for_gradient_rows(const BatchNormBackward& task, const PackNorm& norm, int64_t column,
                                                  int count, const Use& use) {
  struct Row {
    Stored<T> x, y_gradient;
    bool real;
  };
  // With two operands, half as many rows keep as many bytes in flight.
  for_tile_rows<Tiles::kRowsAtOnce / 2>(
      count > 0 ? task.x.rows : 0,
      [&](int64_t row) {
        return Row{fetch(element<T>(task.x, row, column), count),
                   fetch(element<T>(task.y_gradient, row, column), count), is_real(task.real_rows, row)};
      },
      [&](int64_t row, const Row& in) {
        const Pack standard = norm.standardize(unpack(in.x));
        use(row, in.real, standard, unpack(in.y_gradient) * norm.output(standard).slope);
      });
}

// The backward pass moves 10 bytes for each 16-bit element, 4 here and 6 in the next kernel. That is the least possible
// where the input's gradient depends on these sums.
template <typename T>
__global__ void __launch_bounds__(Tiles::kThreads) batch_norm_sums_kernel(BatchNormBackward task) {
  const int64_t column = tile_column();
  const int count = pack_count(column, task.x.columns);
  const PackNorm norm(task.norm, column, count);
  Pack gamma_sums = {}, beta_sums = {};
  float real_rows = 0;
  for_gradient_rows<T>(task, norm, column, count, [&](int64_t, bool real, const Pack& standard, const Pack& gradient) {
    gamma_sums += gradient * standard;
    beta_sums += gradient;
    real_rows += real ? 1 : 0;
  });
  const int sets = BatchNormBackward::sets(task.real_rows != nullptr);
  store_tile_sums(gamma_sums, task.sums.work, task.x.columns, 0, sets);
  store_tile_sums(beta_sums, task.sums.work, task.x.columns, 1, sets);
  if (task.real_rows != nullptr) {
    store_tile_sums(filled(real_rows), task.sums.work, task.x.columns, 2, sets);
  }
}

template <typename T>
__global__ void __launch_bounds__(Tiles::kThreads) batch_norm_backward_kernel(BatchNormBackward task) {
  const int64_t columns = task.x.columns;
  const int64_t column = tile_column();
  const int count = pack_count(column, columns);
  const PackNorm norm(task.norm, column, count);
  const float* const sums = task.sums.sums;
  const float share = 1 / (task.real_rows != nullptr ? sums[2 * columns] : static_cast<float>(task.x.rows));
  const Pack by_variance = load(sums + column, count) * share;
  const Pack by_mean = load(sums + columns + column, count) * share;
  for_gradient_rows<T>(task, norm, column, count, [&](int64_t row, bool real, const Pack& standard, Pack gradient) {
    if (task.own_moments && real) {
      gradient = gradient - (by_mean + standard * by_variance);
    }
    store(element<T>(task.x_gradient, row, column), gradient * norm.gain(), count);
  });
}

void launch_batch_moments(const BatchMoments& task, CudaStream stream) {
  const Tiles tiles(task.x.rows, task.x.columns);
  with_element_type(task.x.values.type, [&]<typename T>(T) {
    launch("part_moments", part_moments_kernel<T>, grid_of(tiles), stream, task);
  });
  const Grid columns{dim3(static_cast<unsigned>(divide_up(task.x.columns, kMergedColumns))),
                     dim3(kMergedColumns, kMergedAtOnce)};
  launch("merge_moments", merge_moments_kernel, columns, stream, task, tiles.parts);
}

void launch_batch_norm_forward(const BatchNormForward& task, CudaStream stream) {
  with_element_type(task.x.values.type, [&]<typename T>(T) {
    launch("batch_norm_forward", batch_norm_forward_kernel<T>, grid_of({task.x.rows, task.x.columns}), stream, task);
  });
}

void launch_batch_norm_backward(const BatchNormBackward& task, CudaStream stream) {
  const Tiles tiles(task.x.rows, task.x.columns);
  with_element_type(task.x.values.type, [&]<typename T>(T) {
    launch("batch_norm_sums", batch_norm_sums_kernel<T>, grid_of(tiles), stream, task);
    add_parts(task.sums, tiles.parts, BatchNormBackward::sets(task.real_rows != nullptr) * task.x.columns, stream);
    launch("batch_norm_backward", batch_norm_backward_kernel<T>, grid_of(tiles), stream, task);
  });
}

const CudaKernel<BatchMoments> kBatchMoments(&launch_batch_moments);
const CudaKernel<BatchNormForward> kBatchNormForward(&launch_batch_norm_forward);
const CudaKernel<BatchNormBackward> kBatchNormBackward(&launch_batch_norm_backward);

}  // namespace
}  // namespace rtrain::kernels::cuda
