#include <algorithm>
#include <cfloat>
#include <cmath>

#include "kernels/attention.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/rotation.cuh"

// Attention in a search. A team of threads, with a pack of the head each, takes one key at a time and reads it and its
// value where they lie in the cache. The teams of a query share its keys, and join their partial softmaxes at the end.
// It reads each key and value once for each query, and the hypotheses that share them find them in the GPU's cache.
namespace rtrain::kernels::cuda {
namespace {

constexpr int kCacheThreads = 256;

struct PageAddresses {
  void* of[CachedAttentionTask::kMostPages];
};

// A thread's share of one head. Pack p of lane l starts at feature (p * lanes + l) * kPack.
template <int Packs>
struct HeadShare {
  Pack packs[Packs];
};

// The softmax over the keys that a team has taken so far, and the sum of their values.
template <int Packs>
struct PartialSoftmax {
  // Not minus infinity, whose difference from itself is nan.
  float largest = -FLT_MAX;
  float total = 0;
  HeadShare<Packs> sum{};

  // Prepares for scores of up to `score`.
  __device__ __forceinline__ void raise_to(float score) {
    const float raised = fmaxf(largest, score);
    const float factor = __expf(largest - raised);
    largest = raised;
    total *= factor;
#pragma unroll
    for (Pack& pack : sum.packs) {
      pack = pack * factor;
    }
  }

  __device__ __forceinline__ void add(float score, const HeadShare<Packs>& value) {
    const float weight = __expf(score - largest);
    total += weight;
#pragma unroll
    for (int p = 0; p < Packs; ++p) {
      sum.packs[p] += value.packs[p] * weight;
    }
  }
};

// One head of one query. In a block, x is the lane within a team, y the team, and z the query.
template <typename T, int Packs>
class CachedQuery {
 public:
  __device__ __forceinline__ CachedQuery(const CachedAttentionTask& task, const PageAddresses& pages)
      : task_(task),
        pages_(pages),
        size_(static_cast<int>(task.attention.head_dim)),
        kv_head_(static_cast<int>(blockIdx.y / static_cast<unsigned>(group_size(task)))),
        row_(static_cast<int64_t>(blockIdx.x) * blockDim.z + threadIdx.z) {
    if (!exists()) {
      return;
    }
    const AttentionTask& attention = task.attention;
    const int64_t sequence = task.sequence_of_query[row_];
    const int keys = static_cast<int>(attention.keys_of(sequence));
    slots_ = attention.cache.slots + attention.key_offsets[sequence];
    position_ = keys - static_cast<int>(attention.query_offsets[sequence + 1] - row_);
    first_ = static_cast<int>(attention.window.first_key(position_));
    end_ = static_cast<int>(attention.window.end_key(position_, keys));
    first_new_ = task.rows.k.values ? keys - static_cast<int>(attention.queries_of(sequence)) : keys;
  }

  __device__ __forceinline__ bool exists() const { return row_ < task_.queries; }
  __device__ __forceinline__ T* result() const { return head_at<T>(task_.rows.result, row_, blockIdx.y); }

  // No thread of this launch reads these slots: they all take the new keys from the projections.
  __device__ __forceinline__ void store_own_key() const {
    if (!exists() || !task_.rows.k.values || threadIdx.y != 0 ||
        static_cast<int>(blockIdx.y) != kv_head_ * group_size(task_)) {
      return;
    }
    const HeadShare<Packs> key = new_key(position_);
    const HeadShare<Packs> value = new_value(position_);
    T* const to = cached(slots_[position_]);
#pragma unroll
    for (int p = 0; p < Packs; ++p) {
      store(to + column(p), key.packs[p], size_ - column(p));
      store(to + size_ + column(p), value.packs[p], size_ - column(p));
    }
  }

  // The loops are the same for all teams of a query, so whole warps reach their shuffles.
  __device__ __forceinline__ PartialSoftmax<Packs> attend() const {
    PartialSoftmax<Packs> softmax;
    if (!exists()) {
      return softmax;
    }
    const HeadShare<Packs> query =
        read(head_at<T>(task_.rows.q, row_, blockIdx.y), task_.attention.rotation, position_);
    const int teams = static_cast<int>(blockDim.y);
    const int team = static_cast<int>(threadIdx.y);
    const int end_cached = std::min(end_, first_new_);
    for (int first = first_; first < end_cached; first += kKeysAtOnce * teams) {
      take_cached_keys(query, first + team, end_cached, softmax);
    }
    for (int first = std::max(first_, first_new_); first < end_; first += teams) {
      const int key = first + team;
      const float score = score_of(query, key < end_ ? new_key(key) : HeadShare<Packs>{}, key, end_);
      if (key < end_) {
        softmax.raise_to(score);
        softmax.add(score, new_value(key));
      }
    }
    return softmax;
  }

  static __device__ __forceinline__ int column(int pack) {
    return (pack * static_cast<int>(blockDim.x) + static_cast<int>(threadIdx.x)) * kPack;
  }

 private:
  // Those that a team has in flight.
  static constexpr int kKeysAtOnce = Packs > 1 ? 1 : sizeof(T) == 2 ? 4 : 2;

  static __device__ __forceinline__ int group_size(const CachedAttentionTask& task) {
    return static_cast<int>(task.attention.heads) / static_cast<int>(task.attention.kv_heads);
  }

  __device__ __forceinline__ T* cached(Slot slot) const {
    return static_cast<T*>(pages_.of[slot.page]) + (slot.row * task_.attention.kv_heads + kv_head_) * 2 * size_;
  }

  __device__ __forceinline__ HeadShare<Packs> read(const T* head, const Rotation& rotation, int position) const {
    HeadShare<Packs> share;
#pragma unroll
    for (int p = 0; p < Packs; ++p) {
      share.packs[p] = turned(load(head + column(p), size_ - column(p)), head, column(p), rotation, position);
    }
    return share;
  }
  __device__ __forceinline__ HeadShare<Packs> new_key(int key) const {
    return read(head_at<T>(task_.rows.k, row_ + key - position_, kv_head_), task_.attention.rotation, key);
  }
  __device__ __forceinline__ HeadShare<Packs> new_value(int key) const {
    return read(head_at<T>(task_.rows.v, row_ + key - position_, kv_head_), {}, key);
  }

  static __device__ __forceinline__ HeadShare<Packs> unpacked(const Stored<T> (&stored)[Packs]) {
    HeadShare<Packs> share;
#pragma unroll
    for (int p = 0; p < Packs; ++p) {
      share.packs[p] = unpack(stored[p]);
    }
    return share;
  }

  // Minus infinity for a key from `end` on.
  __device__ __forceinline__ float score_of(const HeadShare<Packs>& query, const HeadShare<Packs>& features, int key,
                                            int end) const {
    float product = 0;
#pragma unroll
    for (int p = 0; p < Packs; ++p) {
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        product += query.packs[p][i] * features.packs[p][i];
      }
    }
    const float score = warp_reduce(product, Plus{}, static_cast<int>(blockDim.x)) * task_.attention.scale;
    if (key >= end) {
      return -INFINITY;
    }
    const Matrix& bias = task_.attention.distance_bias;
    return bias ? score + load(bias[blockIdx.y] + (bias.columns / 2 + key - position_), 1)[0] : score;
  }

  __device__ __forceinline__ void take_cached_keys(const HeadShare<Packs>& query, int first, int end,
                                                   PartialSoftmax<Packs>& softmax) const {
    const auto key_of = [first](int i) { return first + i * static_cast<int>(blockDim.y); };
    Slot slots[kKeysAtOnce];
#pragma unroll
    for (int i = 0; i < kKeysAtOnce; ++i) {
      slots[i] = key_of(i) < end ? slots_[key_of(i)] : Slot{};
    }
    Stored<T> keys[kKeysAtOnce][Packs] = {};
    Stored<T> values[kKeysAtOnce][Packs] = {};
#pragma unroll
    for (int i = 0; i < kKeysAtOnce; ++i) {
#pragma unroll
      for (int p = 0; p < Packs; ++p) {
        if (key_of(i) < end) {
          keys[i][p] = fetch(cached(slots[i]) + column(p), size_ - column(p));
          values[i][p] = fetch(cached(slots[i]) + size_ + column(p), size_ - column(p));
        }
      }
    }
    float scores[kKeysAtOnce];
    float largest = -INFINITY;
#pragma unroll
    for (int i = 0; i < kKeysAtOnce; ++i) {
      scores[i] = score_of(query, unpacked(keys[i]), key_of(i), end);
      largest = fmaxf(largest, scores[i]);
    }
    softmax.raise_to(largest);
#pragma unroll
    for (int i = 0; i < kKeysAtOnce; ++i) {
      softmax.add(scores[i], unpacked(values[i]));
    }
  }

  const CachedAttentionTask& task_;
  const PageAddresses& pages_;
  int size_;
  int kv_head_;
  int64_t row_;
  const Slot* slots_ = nullptr;
  // Keys count from the start of the sequence. Those from `first_new_` on belong to this step's queries.
  int position_ = 0;
  int first_ = 0;
  int end_ = 0;
  int first_new_ = 0;
};

template <typename T, int Packs>
__global__ void __launch_bounds__(kCacheThreads)
    attend_to_cache(const CachedAttentionTask task, const PageAddresses pages) {
  // An entry for each team. The sums of a team take as many floats as its threads have features.
  __shared__ float maxima[kCacheThreads];
  __shared__ float totals[kCacheThreads];
  __shared__ float sums[kCacheThreads * Packs * kPack];

  const CachedQuery<T, Packs> query(task, pages);
  query.store_own_key();
  if (!task.rows.result.values) {
    return;
  }
  PartialSoftmax<Packs> softmax = query.attend();

  const int teams = static_cast<int>(blockDim.y);
  const int first_team = static_cast<int>(threadIdx.z) * teams;
  const int own_team = first_team + static_cast<int>(threadIdx.y);
  const int width = static_cast<int>(blockDim.x) * Packs * kPack;
  if (threadIdx.x == 0) {
    maxima[own_team] = softmax.largest;
  }
  __syncthreads();
  float largest = -FLT_MAX;
  for (int team = first_team; team < first_team + teams; ++team) {
    largest = fmaxf(largest, maxima[team]);
  }
  softmax.raise_to(largest);
  if (threadIdx.x == 0) {
    totals[own_team] = softmax.total;
  }
#pragma unroll
  for (int p = 0; p < Packs; ++p) {
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      sums[own_team * width + query.column(p) + i] = softmax.sum.packs[p][i];
    }
  }
  __syncthreads();
  for (int feature = static_cast<int>(threadIdx.y * blockDim.x + threadIdx.x);
       query.exists() && feature < task.attention.head_dim; feature += teams * static_cast<int>(blockDim.x)) {
    float sum = 0;
    float total = 0;
    for (int team = first_team; team < first_team + teams; ++team) {
      sum += sums[team * width + feature];
      total += totals[team];
    }
    query.result()[feature] = from_float<T>(total == 0 ? 0 : sum / total);
  }
}

// One warp for each query and head if that fills a GPU, and more while they have keys enough to share.
int warps_per_query(const CachedAttentionTask& task) {
  constexpr int64_t kWarpsToFill = 4096;
  constexpr int64_t kLeastKeysPerWarp = 16;
  int warps = 1;
  while (warps < kCacheThreads / kWarpSize && task.rows.result.values &&
         task.queries * task.attention.heads * warps < kWarpsToFill && task.most_keys > warps * kLeastKeysPerWarp) {
    warps *= 2;
  }
  return warps;
}

void launch_cached_attention(const CachedAttentionTask& task, CudaStream stream) {
  constexpr int kMostPacks = CachedAttentionTask::kLargestCudaHead / (kWarpSize * kPack);
  PageAddresses pages{};
  std::transform(task.attention.cache.pages, task.attention.cache.pages + task.pages, pages.of,
                 [](Floats page) { return page.data; });
  CachedAttentionTask on_device = task;
  on_device.attention.cache.pages = nullptr;

  const int64_t packs = divide_up(task.attention.head_dim, kPack);
  const int lanes = threads_for_packs(std::min<int64_t>(packs, kWarpSize));
  const int threads = warps_per_query(task) * kWarpSize;
  const int queries = static_cast<int>(std::min<int64_t>(kCacheThreads / threads, task.queries));
  const Grid grid{
      dim3(static_cast<unsigned>(divide_up(task.queries, queries)), static_cast<unsigned>(task.attention.heads)),
      dim3(lanes, threads / lanes, queries)};
  with_element_type(task.rows.q.values.type, [&]<typename T>(T) {
    launch("cached attention", packs <= kWarpSize ? attend_to_cache<T, 1> : attend_to_cache<T, kMostPacks>, grid,
           stream, on_device, pages);
  });
}

const CudaKernel<CachedAttentionTask> kCachedAttention(&launch_cached_attention);

}  // namespace
}  // namespace rtrain::kernels::cuda
