#include <algorithm>
#include <cfloat>
#include <cmath>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/top_k.h"

// A block holds a chunk of a row in registers, sums its exponentials and lists its best labels. A second kernel merges
// the lists. Each score is read once, which is the least, and no log-probability is written.
namespace rtrain::kernels::cuda {
namespace {

constexpr int kChunkThreads = 256;
constexpr int kChunkPacks = TopKTask::kChunkSize / (kChunkThreads * kPack);

// A score and its label in one number that is greater for the better one, as ranks_before has it. 0 is no label.
using Rank = unsigned long long;

constexpr uint32_t kSignBit = 0x80000000U;

// Greater for a better score, and never 0.
__device__ __forceinline__ uint32_t ordered_bits(float score) {
  // The sum makes -0 equal to 0.
  const auto bits = same_bits<uint32_t>(score + 0.0F);
  return isnan(score) ? ~0U : (bits & kSignBit) != 0 ? ~bits : bits | kSignBit;
}

__device__ __forceinline__ ScoredLabel label_of(Rank rank) {
  const auto bits = static_cast<uint32_t>(rank >> 32);
  return {same_bits<float>((bits & kSignBit) != 0 ? bits ^ kSignBit : ~bits),
          static_cast<int32_t>(~static_cast<uint32_t>(rank))};
}

struct BetterRank {
  __device__ __forceinline__ Rank operator()(Rank a, Rank b) const { return a > b ? a : b; }
};

struct ChunkSum {
  float largest;
  // Of exp(score - largest).
  float sum;
};

// The work space has a record for each chunk of each row: its ChunkSum, and then its best ranks in falling order.
struct ChunkRecords {
  uint64_t* words;
  int chunks;
  int best;

  __device__ __forceinline__ uint64_t* of(int64_t row, int chunk) const {
    return words + (row * chunks + chunk) * (best + 1);
  }
};

// The scores of one thread, as ordered bits. Those that are taken or past the row's end are 0.
class RemainingLabels {
 public:
  __device__ __forceinline__ RemainingLabels(const Pack (&scores)[kChunkPacks], int labels) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      bits_[i] = label(i) < labels ? ordered_bits(scores[i / kPack][i % kPack]) : 0;
    }
  }

  // The label of this thread's i-th score.
  static __device__ __forceinline__ int label(int i) {
    const int pack = (static_cast<int>(blockIdx.y) * kChunkPacks + i / kPack) * static_cast<int>(blockDim.x);
    return (pack + static_cast<int>(threadIdx.x)) * kPack + i % kPack;
  }

  __device__ __forceinline__ Rank take_best() {
    uint32_t best = 0;
    int place = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      place = bits_[i] > best ? i : place;
      best = bits_[i] > best ? bits_[i] : best;
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      bits_[i] = i == place ? 0 : bits_[i];
    }
    return best == 0 ? 0 : Rank{best} << 32 | ~static_cast<uint32_t>(label(place));
  }

 private:
  static constexpr int kCount = kChunkPacks * kPack;

  uint32_t bits_[kCount];
};

__device__ __forceinline__ ChunkSum sum_chunk(const Pack (&scores)[kChunkPacks]) {
  // Not minus infinity, whose difference from itself is nan.
  float largest = -FLT_MAX;
#pragma unroll
  for (const Pack& pack : scores) {
    largest = fmaxf(largest, max_of(pack));
  }
  largest = block_max(largest);
  float sum = 0;
#pragma unroll
  for (const Pack& pack : scores) {
    sum += sum_of(make_pack([&](int i) { return __expf(pack[i] - largest); }));
  }
  return {largest, block_sum(sum)};
}

template <typename T>
__global__ void __launch_bounds__(kChunkThreads)
    best_of_chunks(const Matrix scores, const ChunkRecords records, bool with_sums) {
  // Each warp's best label. Rounds alternate between the two, so that one barrier a round is enough.
  __shared__ Rank offers[2][kChunkThreads / kWarpSize];

  const int labels = static_cast<int>(scores.columns);
  Stored<T> stored[kChunkPacks];
#pragma unroll
  for (int p = 0; p < kChunkPacks; ++p) {
    const int first = RemainingLabels::label(p * kPack);
    stored[p] = fetch(element<T>(scores, blockIdx.x, first), labels - first);
  }
  Pack packs[kChunkPacks];
#pragma unroll
  for (int p = 0; p < kChunkPacks; ++p) {
    packs[p] = first_of(unpack(stored[p]), labels - RemainingLabels::label(p * kPack), -INFINITY);
  }
  uint64_t* const record = records.of(blockIdx.x, static_cast<int>(blockIdx.y));
  if (with_sums) {
    const ChunkSum sum = sum_chunk(packs);
    if (threadIdx.x == 0) {
      record[0] = same_bits<uint64_t>(sum);
    }
  }
  if (records.best == 0) {
    return;
  }

  RemainingLabels remaining(packs, labels);
  Rank own = remaining.take_best();
  Rank of_warp = warp_reduce(own, BetterRank{});
  for (int round = 0; round < records.best; ++round) {
    if (threadIdx.x % kWarpSize == 0) {
      offers[round % 2][threadIdx.x / kWarpSize] = of_warp;
    }
    __syncthreads();
    Rank winner = 0;
    for (unsigned warp = 0; warp < blockDim.x / kWarpSize; ++warp) {
      winner = BetterRank{}(winner, offers[round % 2][warp]);
    }
    if (threadIdx.x == 0) {
      record[1 + round] = winner;
    }
    // Only the winner's warp has to look again.
    if (winner == of_warp && winner != 0) {
      if (winner == own) {
        own = remaining.take_best();
      }
      of_warp = warp_reduce(own, BetterRank{});
    }
  }
}

// How many of these falling ranks are better than `rank`.
__device__ __forceinline__ int count_better(const uint64_t* ranks, int count, Rank rank) {
  int low = 0;
  while (low < count) {
    const int middle = (low + count) / 2;
    if (ranks[middle] > rank) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

// A block for each row. Each label finds its place by counting the better ones in all lists.
__global__ void merge_chunks(const TopKTask task, const ChunkRecords records) {
  const int64_t row = blockIdx.x;
  if (task.log_sums != nullptr && threadIdx.x < kWarpSize) {
    const auto sum_of_chunk = [&](int chunk) { return same_bits<ChunkSum>(records.of(row, chunk)[0]); };
    float largest = -FLT_MAX;
    for (int chunk = static_cast<int>(threadIdx.x); chunk < records.chunks; chunk += kWarpSize) {
      largest = fmaxf(largest, sum_of_chunk(chunk).largest);
    }
    largest = warp_max(largest);
    float sum = 0;
    for (int chunk = static_cast<int>(threadIdx.x); chunk < records.chunks; chunk += kWarpSize) {
      sum += sum_of_chunk(chunk).sum * expf(sum_of_chunk(chunk).largest - largest);
    }
    sum = warp_sum(sum);
    if (threadIdx.x == 0) {
      // Only a row of minus infinities has the sum 0, and it has no softmax.
      task.log_sums[row] = sum > 0 ? largest + log(static_cast<double>(sum)) : static_cast<double>(NAN);
    }
  }
  for (int i = static_cast<int>(threadIdx.x); i < records.chunks * records.best; i += static_cast<int>(blockDim.x)) {
    const Rank rank = records.of(row, i / records.best)[1 + i % records.best];
    int place = 0;
    for (int chunk = 0; chunk < records.chunks && place < task.k; ++chunk) {
      place += count_better(records.of(row, chunk) + 1, records.best, rank);
    }
    if (rank != 0 && place < task.k) {
      task.best[row * task.k + place] = label_of(rank);
    }
  }
}

// Whole warps for this many threads' work, but at most a full block.
unsigned warps_for(int64_t threads) {
  return static_cast<unsigned>(
      std::clamp<int64_t>(divide_up(threads, kWarpSize) * kWarpSize, kWarpSize, kChunkThreads));
}

void launch_top_k(const TopKTask& task, CudaStream stream) {
  const ChunkRecords records{task.work, static_cast<int>(task.chunks()), static_cast<int>(task.best_per_chunk())};
  const auto rows = static_cast<unsigned>(task.scores.rows);
  // A row of a single chunk may need fewer threads.
  const Grid grid{dim3(rows, records.chunks), dim3(warps_for(divide_up(task.scores.columns, kChunkPacks * kPack)))};
  with_element_type(task.scores.values.type, [&]<typename T>(T) {
    launch("top k of chunks", best_of_chunks<T>, grid, stream, task.scores, records, task.log_sums != nullptr);
  });
  launch("top k", merge_chunks, {dim3(rows), dim3(warps_for(records.chunks * records.best))}, stream, task, records);
}

const CudaKernel<TopKTask> kTopK(&launch_top_k);

}  // namespace
}  // namespace rtrain::kernels::cuda
