#include <algorithm>
#include <cfloat>
#include <cmath>

#include "kernels/attention_tile.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/mask.cuh"
#include "kernels/cuda/reduce.cuh"

// The softmax of tiled attention. A row of scores belongs to at most one warp, and each thread keeps its first packs
// in registers. So up to 512 keys are read once; the rest of a longer row is read again, from the cache.
namespace rtrain::kernels::cuda {
namespace {

constexpr int kKeptPacks = 2;
constexpr int kWeightThreads = 128;

// One query of one head. Columns count the tile's keys.
struct ScoreRow {
  __device__ __forceinline__ ScoreRow(const AttentionTask& attention, const AttentionTile& tile) {
    const auto queries = static_cast<unsigned>(tile.queries);
    const unsigned in_head = blockIdx.x * blockDim.y + threadIdx.y;
    if (in_head >= tile.sequences * queries) {
      return;
    }
    index = blockIdx.y * tile.sequences * queries + in_head;
    width = static_cast<int>(tile.padded_keys());
    shift = static_cast<int>(queries - 1 - in_head % queries);
    position = tile.first_query + in_head % queries;
    const int64_t sequence = tile.sequence(in_head / queries);
    mask_row = (attention.query_offsets[sequence] + position) * attention.heads + blockIdx.y;
    if (position < attention.queries_of(sequence)) {
      first = static_cast<int>(attention.window.first_key(position) - tile.first_key);
      end = static_cast<int>(attention.window.end_key(position, attention.keys_of(sequence)) - tile.first_key);
    }
  }

  __device__ __forceinline__ bool sees(int column) const { return column >= first && column < end; }
  __device__ __forceinline__ bool sees_any_from(int column) const { return column + kPack > first && column < end; }

  // `values` where the query sees the key, and `rest` elsewhere.
  __device__ __forceinline__ Pack seen(const Pack& values, int column, float rest) const {
    if (column >= first && column + kPack <= end) {
      return values;
    }
    return make_pack([&](int i) { return sees(column + i) ? values[i] : rest; });
  }

  // Its number among the tile's rows. Threads past the last row get the width 0.
  int64_t index = 0;
  int width = 0;
  // The key in column c has the distance in column c + shift.
  int shift = 0;
  int64_t position = 0;
  int64_t mask_row = 0;
  // The columns that the query sees.
  int first = 0;
  int end = 0;
};

// The first column of this thread's pack with that number.
__device__ __forceinline__ int column_of_pack(int pack) {
  return (pack * static_cast<int>(blockDim.x) + static_cast<int>(threadIdx.x)) * kPack;
}

// The factors of one row of the dropout mask.
class WeightMask {
 public:
  __device__ __forceinline__ WeightMask(const Mask& mask, const AttentionTile& tile, const ScoreRow& row)
      : mask_(mask), draws_(mask, row.mask_row), first_key_(static_cast<uint32_t>(tile.first_key)) {}

  __device__ __forceinline__ Pack at(int column) const {
    if (mask_.threshold == 0) {
      return filled(mask_.scale);
    }
    return make_pack([&](int i) { return mask_factor(mask_, draws_, first_key_ + column + i); });
  }

 private:
  Mask mask_;
  RowDraws draws_;
  uint32_t first_key_;
};

// row[start + i] for the i from `first` to below `end`, and zeros. A shifted row is not aligned, so single elements are
// loaded; those of a warp lie side by side, and share their cache lines.
template <typename T>
__device__ __forceinline__ Pack load_range(const T* row, int64_t start, int first, int end) {
  return make_pack([&](int i) { return i >= first && i < end ? to_float(row[start + i]) : 0; });
}

__device__ __forceinline__ Pack load_range(Floats row, int64_t start, int first, int end) {
  if (row.is_float32()) {
    return load_range(static_cast<const float*>(row.data), start, first, end);
  }
  return row.type == FloatType::bfloat16 ? load_range(static_cast<const __nv_bfloat16*>(row.data), start, first, end)
                                         : load_range(static_cast<const __half*>(row.data), start, first, end);
}

// Minus infinity where the query does not see the key.
template <typename T>
__device__ __forceinline__ Pack load_scores(const AttentionWeightsTask& task, const ScoreRow& row, int column) {
  if (!row.sees_any_from(column)) {
    return filled(-INFINITY);
  }
  const Stored<T> products = fetch(static_cast<const T*>(task.scores.data) + row.index * row.width + column, kPack);
  Pack added{};
  if (task.by_distance) {
    const T* by_distance = static_cast<const T*>(task.by_distance.data) + row.index * task.tile.padded_distances();
    added = load_range(by_distance, column + row.shift, 0, row.end - column);
  }
  if (const Matrix& bias = task.attention.distance_bias) {
    const int64_t start = bias.columns / 2 + task.tile.first_key + column - row.position;
    added += load_range(bias[blockIdx.y], start, row.first - column, row.end - column);
  }
  return row.seen(unpack(products) + added, column, -INFINITY);
}

__device__ __forceinline__ Pack exp_of(const Pack& x) {
  return make_pack([&](int i) { return __expf(x[i]); });
}

// For each score it reads the two products, and writes the weight before and after dropout: 8 bytes in a 16-bit type.
// That is the least if the backward pass is to find the weights.
template <typename T>
__global__ void __launch_bounds__(kWeightThreads) attention_weights(const AttentionWeightsTask task) {
  const ScoreRow row(task.attention, task.tile);
  const int lanes = static_cast<int>(blockDim.x);
  Pack kept[kKeptPacks];
  // Not minus infinity, whose difference from itself is nan.
  float largest = -FLT_MAX;
#pragma unroll
  for (int pack = 0; pack < kKeptPacks; ++pack) {
    kept[pack] = load_scores<T>(task, row, column_of_pack(pack));
    largest = fmaxf(largest, max_of(kept[pack]));
  }
  float sum = 0;
  for (int pack = kKeptPacks; column_of_pack(pack) < row.end; ++pack) {
    const Pack scores = load_scores<T>(task, row, column_of_pack(pack));
    const float raised = fmaxf(largest, max_of(scores));
    sum = sum * __expf(largest - raised) + sum_of(exp_of(scores - raised));
    largest = raised;
  }
  const float row_largest = warp_reduce(largest, Larger{}, lanes);
  sum *= __expf(largest - row_largest);
#pragma unroll
  for (Pack& scores : kept) {
    scores = exp_of(scores - row_largest);
    sum += sum_of(scores);
  }
  const float factor = 1 / warp_reduce(sum, Plus{}, lanes);

  const WeightMask mask(task.attention.mask, task.tile, row);
  const auto write = [&](int column, const Pack& exponentials) {
    // A query without keys has the factor infinity.
    const Pack weights = row.seen(exponentials * factor, column, 0);
    const int64_t place = row.index * row.width + column;
    store(static_cast<T*>(task.scores.data) + place, weights, kPack);
    if (task.dropped) {
      store(static_cast<T*>(task.dropped.data) + place, row.sees_any_from(column) ? weights * mask.at(column) : weights,
            kPack);
    }
  };
#pragma unroll
  for (int pack = 0; pack < kKeptPacks; ++pack) {
    if (column_of_pack(pack) < row.width) {
      write(column_of_pack(pack), kept[pack]);
    }
  }
  for (int pack = kKeptPacks; column_of_pack(pack) < row.width; ++pack) {
    write(column_of_pack(pack), exp_of(load_scores<T>(task, row, column_of_pack(pack)) - row_largest));
  }
}

// For each score it reads the weight and its gradient, and writes the score's gradient, the weight after dropout and
// two entries by distance: 12 bytes in a 16-bit type, which is the least that the four products after it need.
template <typename T>
__global__ void __launch_bounds__(kWeightThreads) attention_weights_backward(const AttentionWeightsBackwardTask task) {
  const ScoreRow row(task.attention, task.tile);
  const WeightMask mask(task.attention.mask, task.tile, row);
  const int64_t start = row.index * row.width;
  const T* const weights = static_cast<const T*>(task.weights.data) + start;
  T* const gradients = static_cast<T*>(task.gradient.data) + start;

  struct Fetched {
    Stored<T> weights;
    Stored<T> gradients;
  };
  const auto fetch_pack = [&](int column) {
    return row.sees_any_from(column) ? Fetched{fetch(weights + column, kPack), fetch(gradients + column, kPack)}
                                     : Fetched{};
  };
  // The gradient of the weights before dropout. The first pass also writes the weights after it.
  const auto undropped_gradient = [&](int column, const Fetched& fetched, bool writes) {
    const Pack factors = row.sees_any_from(column) ? mask.at(column) : Pack{};
    if (writes && task.dropped && column < row.width) {
      store(static_cast<T*>(task.dropped.data) + start + column, unpack(fetched.weights) * factors, kPack);
    }
    return row.seen(unpack(fetched.gradients) * factors, column, 0);
  };

  Fetched kept[kKeptPacks];
  Pack kept_gradients[kKeptPacks];
  float sum = 0;
#pragma unroll
  for (int pack = 0; pack < kKeptPacks; ++pack) {
    kept[pack] = fetch_pack(column_of_pack(pack));
  }
#pragma unroll
  for (int pack = 0; pack < kKeptPacks; ++pack) {
    kept_gradients[pack] = undropped_gradient(column_of_pack(pack), kept[pack], true);
    sum += sum_of(kept_gradients[pack] * unpack(kept[pack].weights));
  }
  for (int pack = kKeptPacks; column_of_pack(pack) < row.width; ++pack) {
    const Fetched fetched = fetch_pack(column_of_pack(pack));
    sum += sum_of(undropped_gradient(column_of_pack(pack), fetched, true) * unpack(fetched.weights));
  }
  const float mean = warp_reduce(sum, Plus{}, static_cast<int>(blockDim.x));

  const auto write = [&](int column, const Fetched& fetched, const Pack& gradient) {
    store(gradients + column, row.seen(unpack(fetched.weights) * (gradient - mean), column, 0), kPack);
  };
#pragma unroll
  for (int pack = 0; pack < kKeptPacks; ++pack) {
    if (column_of_pack(pack) < row.width) {
      write(column_of_pack(pack), kept[pack], kept_gradients[pack]);
    }
  }
  for (int pack = kKeptPacks; column_of_pack(pack) < row.width; ++pack) {
    const Fetched fetched = fetch_pack(column_of_pack(pack));
    write(column_of_pack(pack), fetched, undropped_gradient(column_of_pack(pack), fetched, false));
  }
  if (!task.by_distance) {
    return;
  }

  // Unaligned loads cost little, unlike unaligned stores. So the row is shifted as it is read back from the cache.
  __syncwarp();
  const int distances = row.width > 0 ? static_cast<int>(task.tile.padded_distances()) : 0;
  T* const by_distance = static_cast<T*>(task.by_distance.data) + row.index * distances;
  for (int pack = 0; column_of_pack(pack) < distances; ++pack) {
    const int column = column_of_pack(pack) - row.shift;
    const Pack shifted =
        row.sees_any_from(column) ? load_range(gradients, column, row.first - column, row.end - column) : Pack{};
    store(by_distance + column_of_pack(pack), shifted, kPack);
  }
}

Grid weights_grid(const AttentionTask& attention, const AttentionTile& tile) {
  const int lanes = threads_for_packs(std::min<int64_t>(divide_up(tile.keys, kKeptPacks * kPack), kWarpSize));
  const int rows = kWeightThreads / lanes;
  return {dim3(static_cast<unsigned>(divide_up(tile.sequences * tile.queries, rows)),
               static_cast<unsigned>(attention.heads)),
          dim3(lanes, rows)};
}

void launch_attention_weights(const AttentionWeightsTask& task, CudaStream stream) {
  with_element_type(task.scores.type, [&]<typename T>(T) {
    launch("attention weights", attention_weights<T>, weights_grid(task.attention, task.tile), stream, task);
  });
}

void launch_attention_weights_backward(const AttentionWeightsBackwardTask& task, CudaStream stream) {
  with_element_type(task.weights.type, [&]<typename T>(T) {
    launch("attention weights backward", attention_weights_backward<T>, weights_grid(task.attention, task.tile), stream,
           task);
  });
}

const CudaKernel<AttentionWeightsTask> kAttentionWeights(&launch_attention_weights);
const CudaKernel<AttentionWeightsBackwardTask> kAttentionWeightsBackward(&launch_attention_weights_backward);

}  // namespace
}  // namespace rtrain::kernels::cuda
