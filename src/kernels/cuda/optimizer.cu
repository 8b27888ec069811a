#include <cmath>
#include <span>

#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/tiles.cuh"
#include "kernels/optimizer.h"

namespace rtrain::kernels::cuda {
namespace {

// A block takes one piece of one array.
constexpr int kPieceThreads = 256;
constexpr int kPacksPerPieceThread = kArrayPiece / (kPieceThreads * kPack);

// As many arrays as fit into the 4 KiB of a kernel's arguments, with room for the others. So nothing is uploaded,
// although the gradients are somewhere else in each step.
template <typename Entry>
struct ArrayTable {
  static constexpr int kCapacity = 3900 / (sizeof(Entry) + sizeof(unsigned));

  Entry entries[kCapacity];
  // Of each entry, in ascending order.
  unsigned first_blocks[kCapacity];
  int size;
};

// The piece that this block has.
template <typename Entry>
struct ArrayPiece {
  __device__ __forceinline__ explicit ArrayPiece(const ArrayTable<Entry>& table) {
    int low = 0;
    for (int high = table.size; high - low > 1;) {
      const int middle = (low + high) / 2;
      (table.first_blocks[middle] <= blockIdx.x ? low : high) = middle;
    }
    array = table.entries[low];
    begin = (blockIdx.x - table.first_blocks[low]) * kArrayPiece;
  }

  // Of one of this thread's packs.
  __device__ __forceinline__ int64_t start(int pack) const {
    return begin + (pack * kPieceThreads + threadIdx.x) * kPack;
  }
  __device__ __forceinline__ int count(int pack) const { return pack_count(start(pack), array.size); }

  Entry array;
  int64_t begin;
};

// Calls start(table, grid, the number of blocks so far) for tables that cover the entries. Gives the number of blocks.
template <typename Entry, typename Start>
int64_t for_array_tables(std::span<const Entry> entries, const Start& start) {
  int64_t total = 0;
  for (size_t next = 0; next < entries.size();) {
    ArrayTable<Entry> table = {};
    unsigned blocks = 0;
    for (; next < entries.size() && table.size < table.kCapacity; ++next) {
      table.entries[table.size] = entries[next];
      table.first_blocks[table.size++] = blocks;
      blocks += static_cast<unsigned>(divide_up(entries[next].size, kArrayPiece));
    }
    start(table, Grid{dim3(blocks), dim3(kPieceThreads)}, total);
    total += blocks;
  }
  return total;
}

// It reads each number once.
__global__ void __launch_bounds__(kPieceThreads) square_sums_kernel(ArrayTable<FloatArray> table, float* sums) {
  const ArrayPiece piece(table);
  Stored<float> fetched[kPacksPerPieceThread];
#pragma unroll
  for (int i = 0; i < kPacksPerPieceThread; ++i) {
    fetched[i] = fetch(piece.array.values + piece.start(i), piece.count(i));
  }
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kPacksPerPieceThread; ++i) {
    sum += sum_of(unpack(fetched[i]) * unpack(fetched[i]));
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) {
    sums[blockIdx.x] = sum;
  }
}

__global__ void __launch_bounds__(kTotalThreads) root_of_total_kernel(const float* sums, int64_t count, float* root) {
  const float total = block_total(sums, count);
  if (threadIdx.x == 0) {
    *root = sqrtf(total);
  }
}

// It reads and writes each number once.
__global__ void __launch_bounds__(kPieceThreads) clip_values_kernel(ArrayTable<FloatArray> table, const float* bound) {
  const ArrayPiece piece(table);
  const float limit = *bound;
#pragma unroll
  for (int pack = 0; pack < kPacksPerPieceThread; ++pack) {
    float* values = piece.array.values + piece.start(pack);
    const Pack x = load(values, piece.count(pack));
    store(values, make_pack([&](int i) { return fabsf(x[i]) > limit ? copysignf(limit, x[i]) : x[i]; }),
          piece.count(pack));
  }
}

// An AdamTask without its list, in float32.
struct AdamConstants {
  explicit AdamConstants(const AdamTask& task)
      : rate(static_cast<float>(task.rule.rate)),
        log_beta1(static_cast<float>(std::log(task.rule.beta1))),
        log_beta2(static_cast<float>(std::log(task.rule.beta2))),
        first_rate(static_cast<float>(1 - task.rule.beta1)),
        second_rate(static_cast<float>(1 - task.rule.beta2)),
        beta2(static_cast<float>(task.rule.beta2)),
        eps(static_cast<float>(task.rule.eps)),
        penalty(static_cast<float>(task.rule.penalty)),
        shrinkage(static_cast<float>(task.rule.shrinkage)),
        average_share(task.average_share),
        divisor(task.divisor),
        skip(task.skip) {}

  float rate, log_beta1, log_beta2, first_rate, second_rate, beta2, eps, penalty, shrinkage, average_share;
  const float* divisor;
  const float* skip;
};

// Unscaling, clipping by norm, Adam, weight decay, the moving average and the 16-bit copy. It moves 28 bytes for each
// value, 8 more with an average and 2 more with a copy: the least possible.
__global__ void __launch_bounds__(kPieceThreads) adam_kernel(ArrayTable<AdamParameter> table, AdamConstants rule) {
  if (*rule.skip == 1) {
    return;
  }
  const ArrayPiece piece(table);
  const AdamParameter& parameter = piece.array;
  const bool moves = parameter.gradient != nullptr;
  const float step = moves ? *parameter.step : 1;
  const float gradient_factor = moves ? 1 / *rule.divisor : 1;
  // 1 - beta^step, without the cancellation that float32 would have for a beta near 1.
  const float step_size = rule.rate / -expm1f(step * rule.log_beta1);
  const float correction = rsqrtf(-expm1f(step * rule.log_beta2));
#pragma unroll 1
  for (int pack = 0; pack < kPacksPerPieceThread && piece.count(pack) > 0; ++pack) {
    const int64_t start = piece.start(pack);
    const int count = piece.count(pack);
    Pack value = load(parameter.values + start, count);
    const Pack average = parameter.average != nullptr ? load(parameter.average + start, count) : Pack{};
    if (moves) {
      Pack gradient = load(parameter.gradient + start, count);
      Pack first = load(parameter.first_moment + start, count);
      Pack second = load(parameter.second_moment + start, count);
      gradient = gradient * gradient_factor + value * rule.penalty;
      first += (gradient - first) * rule.first_rate;
      second = second * rule.beta2 + gradient * gradient * rule.second_rate;
      value = make_pack([&](int i) {
        return value[i] * rule.shrinkage - step_size * first[i] / (sqrtf(second[i]) * correction + rule.eps);
      });
      store(parameter.first_moment + start, first, count);
      store(parameter.second_moment + start, second, count);
      store(parameter.values + start, value, count);
    }
    if (parameter.average != nullptr) {
      store(parameter.average + start, average + (value - average) * rule.average_share, count);
    }
    if (parameter.cast) {
      store(parameter.cast + start, value, count);
    }
  }
}

void launch_global_norm(const GlobalNormTask& task, CudaStream stream) {
  const int64_t pieces = for_array_tables(task.arrays, [&](const auto& table, const Grid& grid, int64_t first) {
    launch("square_sums", square_sums_kernel, grid, stream, table, task.work + first);
  });
  launch("root_of_total", root_of_total_kernel, {dim3(1), dim3(kTotalThreads)}, stream, task.work, pieces, task.norm);
}

void launch_clip_values(const ClipValuesTask& task, CudaStream stream) {
  for_array_tables(task.arrays, [&](const auto& table, const Grid& grid, int64_t) {
    launch("clip_values", clip_values_kernel, grid, stream, table, task.limit);
  });
}

void launch_adam(const AdamTask& task, CudaStream stream) {
  for_array_tables(task.parameters, [&](const auto& table, const Grid& grid, int64_t) {
    launch("adam", adam_kernel, grid, stream, table, AdamConstants(task));
  });
}

const CudaKernel<GlobalNormTask> kGlobalNorm(&launch_global_norm);
const CudaKernel<ClipValuesTask> kClipValues(&launch_clip_values);
const CudaKernel<AdamTask> kAdam(&launch_adam);

}  // namespace
}  // namespace rtrain::kernels::cuda
