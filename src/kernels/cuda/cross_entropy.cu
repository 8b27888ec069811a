#include <algorithm>
#include <cassert>
#include <cfloat>
#include <cmath>

#include "kernels/cross_entropy.h"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/tiles.cuh"

namespace rtrain::kernels::cuda {
namespace {

// Wide blocks keep few rows in progress, so the second pass finds much of its row in the L2 cache. Two fit on a
// multiprocessor, and one loads while the other reduces.
constexpr int kMostThreadsPerRow = 512;
constexpr int kLogitPacksAtOnce = 4;

// The row of a block's threads with one threadIdx.y. Past the last row it is empty.
template <typename T>
struct LogitRow {
  __device__ __forceinline__ explicit LogitRow(const CrossEntropyTask& task)
      : index(static_cast<int64_t>(blockIdx.x) * blockDim.y + threadIdx.y),
        size(index < task.logits.rows ? static_cast<int>(task.logits.columns) : 0),
        logits(element<T>(task.logits, index)),
        target(size > 0 ? static_cast<int>(task.targets[index]) : 0) {}

  // Calls use(column, count, pack) for each of this thread's packs. Vocabularies have any size, so rows start anywhere:
  // the first pack ends at a multiple of 16 bytes, which aligns all the others.
  template <typename Use>
  __device__ __forceinline__ void for_packs(const Use& use) const {
    constexpr int kAtOnce = kLogitPacksAtOnce * 2 / sizeof(T);
    const int offset = static_cast<int>(reinterpret_cast<uintptr_t>(logits) % 16 / sizeof(T));
    const int step = static_cast<int>(blockDim.x) * kPack;
    const auto column_of = [](int start) { return start < 0 ? 0 : start; };
    const auto count_of = [&](int start) { return (start + kPack < size ? start + kPack : size) - column_of(start); };
    for (int first = static_cast<int>(threadIdx.x) * kPack - offset; first < size; first += kAtOnce * step) {
      Stored<T> fetched[kAtOnce] = {};
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (const int start = first + i * step; count_of(start) > 0) {
          fetched[i] = fetch(logits + column_of(start), count_of(start));
        }
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (const int start = first + i * step; count_of(start) > 0) {
          use(column_of(start), count_of(start), unpack(fetched[i]));
        }
      }
    }
  }

  __device__ __forceinline__ bool has_target_in(int column, int count) const {
    return target >= column && target < column + count;
  }

  // The probabilities are exp(logit - largest) * share.
  __device__ __forceinline__ void write_gradient(const CrossEntropyTask& task, float largest, float share,
                                                 float factor) const {
    T* gradients = element<T>(task.gradient, index);
    for_packs([&](int column, int count, const Pack& x) {
      Pack wanted = filled(task.weights.other);
      if (has_target_in(column, count)) {
        wanted = make_pack([&](int i) { return column + i == target ? task.weights.target : task.weights.other; });
      }
      const Pack gradient = make_pack([&](int i) { return __expf(x[i] - largest) * share - wanted[i]; });
      store(gradients + column, gradient * factor, count);
    });
  }

  int64_t index;
  int size;
  const T* logits;
  int target;
};

// Softmax, loss and gradient. One pass finds the largest logit and the sums, as in Milakov and Gimelshein (2018), and a
// second one the gradient. That is 6 bytes for each 16-bit logit, where 4 would do if a row fitted into registers.
template <typename T>
__global__ void __launch_bounds__(kMostThreadsPerRow, 2) cross_entropy_kernel(CrossEntropyTask task) {
  const LogitRow<T> row(task);
  assert(row.size == 0 || (task.targets[row.index] >= 0 && task.targets[row.index] < row.size));
  // It is finite, so that logits of minus infinity give no nan.
  float own_largest = -FLT_MAX;
  float power_sum = 0;
  float logit_sum = 0;
  float target_logit = 0;
  row.for_packs([&](int column, int count, const Pack& pack) {
    const Pack x = first_of(pack, count, -INFINITY);
    const float larger = fmaxf(own_largest, max_of(x));
    power_sum =
        power_sum * __expf(own_largest - larger) + sum_of(make_pack([&](int i) { return __expf(x[i] - larger); }));
    own_largest = larger;
    logit_sum += sum_of(pack);
    // Only the thread that will overwrite it may read it.
    if (row.has_target_in(column, count)) {
      target_logit = to_float(row.logits[row.target]);
    }
  });
  const float largest = block_max(own_largest);
  float sums[] = {power_sum * __expf(own_largest - largest), logit_sum, target_logit};
  block_reduce(sums, Plus{});

  if (threadIdx.x == 0 && row.size > 0) {
    const LabelWeights weights = task.weights;
    // Without smoothing, other labels may have a logit of minus infinity.
    const float others = weights.other == 0 ? 0 : weights.other * (sums[1] - static_cast<float>(row.size) * largest);
    task.loss.work[row.index] = logf(sums[0]) - (weights.target - weights.other) * (sums[2] - largest) - others;
    if (task.statistics != nullptr) {
      task.statistics[2 * row.index] = largest;
      task.statistics[2 * row.index + 1] = 1 / sums[0];
    }
  }
  if (task.gradient) {
    row.write_gradient(task, largest, 1 / sums[0], 1);
  }
}

// It moves 4 bytes for each 16-bit logit, after the forward pass's 2: the least possible.
template <typename T>
__global__ void __launch_bounds__(kMostThreadsPerRow, 2) cross_entropy_backward_kernel(CrossEntropyBackwardTask task) {
  const LogitRow<T> row(task.forward);
  if (row.size > 0) {
    const float* statistics = task.forward.statistics + 2 * row.index;
    row.write_gradient(task.forward, statistics[0], statistics[1], *task.loss_gradient);
  }
}

Grid logit_grid(const Matrix& logits) {
  const int64_t packs = divide_up(logits.columns, kPack);
  // A whole warp reads side by side before a thread takes several packs.
  const int width = threads_for_packs(
      packs <= kWarpSize ? packs
                         : std::clamp<int64_t>(divide_up(packs, kLogitPacksAtOnce), kWarpSize, kMostThreadsPerRow));
  const int height = std::max(Tiles::kThreads / width, 1);
  return {dim3(static_cast<unsigned>(divide_up(logits.rows, height))), dim3(width, height)};
}

void launch_cross_entropy(const CrossEntropyTask& task, CudaStream stream) {
  with_element_type(task.logits.values.type, [&]<typename T>(T) {
    launch("cross_entropy", cross_entropy_kernel<T>, logit_grid(task.logits), stream, task);
  });
  add_parts(task.loss, task.logits.rows, 1, stream);
}

void launch_cross_entropy_backward(const CrossEntropyBackwardTask& task, CudaStream stream) {
  with_element_type(task.forward.logits.values.type, [&]<typename T>(T) {
    launch("cross_entropy_backward", cross_entropy_backward_kernel<T>, logit_grid(task.forward.logits), stream, task);
  });
}

const CudaKernel<CrossEntropyTask> kCrossEntropy(&launch_cross_entropy);
const CudaKernel<CrossEntropyBackwardTask> kCrossEntropyBackward(&launch_cross_entropy_backward);

}  // namespace
}  // namespace rtrain::kernels::cuda
