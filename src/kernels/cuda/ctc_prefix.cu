#include <algorithm>
#include <cfloat>
#include <cmath>

#include "kernels/ctc_prefix.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/reduce.cuh"

// All sums are taken over logarithms, with float32 exponentials. Only what grows with the length is float64.
namespace rtrain::kernels::cuda {
namespace {

constexpr int kLabelThreads = 128;
constexpr int kFramesAtOnce = 128;
constexpr int kGroup = CtcScoresTask::kLargestGroup;

template <typename Number>
__device__ __forceinline__ Number at_least_least_log_prob(Number log_prob) {
  // Nan stays.
  return log_prob < static_cast<Number>(kLeastCtcLogProb) ? static_cast<Number>(kLeastCtcLogProb) : log_prob;
}

// A log-sum-exp that takes its terms one by one, with one exponential for each.
struct RunningLogSum {
  // Not minus infinity, whose difference from itself is nan.
  float largest = -FLT_MAX;
  float sum = 0;

  __device__ __forceinline__ void add(float term) {
    const float ratio = __expf(-fabsf(term - largest));
    sum = term > largest ? sum * ratio + 1 : sum + ratio;
    largest = fmaxf(largest, term);
  }
  __device__ __forceinline__ float result() const { return largest + logf(sum); }
};

// A thread for each label, which sums over the frame at which that label starts. The logits of a source are read once
// for each group, where once in all would be the least; the exponentials take longer than that.
template <typename T>
__global__ void __launch_bounds__(kLabelThreads) ctc_prefix_scores(const CtcScoresTask task) {
  // For each hypothesis: the paths after which a new label can start, and those after which its last one can start
  // anew. They are relative to its own score, so float32 holds those that matter.
  __shared__ float before[kGroup][2][kFramesAtOnce];
  __shared__ float log_sums[kFramesAtOnce];

  const CtcFrames& frames = task.frames;
  const int64_t first = task.group_offsets[blockIdx.x];
  const int count = static_cast<int>(task.group_offsets[blockIdx.x + 1] - first);
  const CtcHypothesis* const group = task.hypotheses + first;
  const auto prefix = [&](int h) { return task.prefixes + group[h].row * frames.prefix_size(); };
  const int64_t first_frame = frames.offsets[group->source];
  const int length = static_cast<int>(frames.offsets[group->source + 1] - first_frame);
  const int64_t label = static_cast<int64_t>(blockIdx.y) * blockDim.x + threadIdx.x;
  const int64_t column = label < frames.labels ? frames.columns[label] : 0;

  RunningLogSum sums[kGroup];
  int repeats[kGroup];
#pragma unroll
  for (int h = 0; h < kGroup; ++h) {
    repeats[h] = h < count && group[h].last_column == column ? 1 : 0;
  }
  for (int start = 0; start < length; start += kFramesAtOnce) {
    const int steps = length - start < kFramesAtOnce ? length - start : kFramesAtOnce;
    __syncthreads();
    for (int t = static_cast<int>(threadIdx.x); t < steps; t += static_cast<int>(blockDim.x)) {
      log_sums[t] = static_cast<float>(frames.log_sums[first_frame + start + t]);
      for (int h = 0; h < count; ++h) {
        const double* const own = prefix(h);
        before[h][0][t] = static_cast<float>(own[frames.ends_in_any() + start + t] - own[0]);
        before[h][1][t] = static_cast<float>(own[frames.ends_in_blank() + start + t] - own[0]);
      }
    }
    __syncthreads();
#pragma unroll 4
    for (int t = 0; t < steps; ++t) {
      const float logit = to_float(*element<T>(frames.logits, first_frame + start + t, column));
      const float log_prob = at_least_least_log_prob(logit - log_sums[t]);
#pragma unroll
      for (int h = 0; h < kGroup; ++h) {
        if (h < count) {
          sums[h].add(before[h][repeats[h]][t] + log_prob);
        }
      }
    }
  }
#pragma unroll
  for (int h = 0; h < kGroup; ++h) {
    if (h < count && label < frames.labels) {
      const double* const own = prefix(h);
      const float score =
          column == frames.blank ? static_cast<float>(own[frames.ends_in_any() + length] - own[0]) : sums[h].result();
      task.scores[(first + h) * frames.labels + label] =
          own[0] == -INFINITY || label == frames.impossible_label ? -INFINITY : score;
    }
  }
}

struct LogAdd {
  __device__ __forceinline__ double operator()(double a, double b) const {
    const double larger = a > b ? a : b;
    const double smaller = a > b ? b : a;
    return smaller == -INFINITY ? larger : larger + log1pf(expf(static_cast<float>(smaller - larger)));
  }
};

// Solves x[t + 1] = stay[t] + logaddexp(x[t], enter[t]) for the frames of a warp, given the first x. Lane t gets
// x[t + 1]. Each frame is a map from x to logaddexp(x + stay, entered), and such maps compose.
__device__ __forceinline__ double scan_paths(double first, double stay, double enter) {
  double entered = stay + enter;
#pragma unroll
  for (unsigned distance = 1; distance < kWarpSize; distance *= 2) {
    const double earlier_stay = __shfl_up_sync(kWholeWarp, stay, distance);
    const double earlier_entered = __shfl_up_sync(kWholeWarp, entered, distance);
    if (threadIdx.x >= distance) {
      entered = LogAdd{}(earlier_entered + stay, entered);
      stay += earlier_stay;
    }
  }
  return LogAdd{}(first + stay, entered);
}

// A warp for each hypothesis. It reads its parent's row and two columns of the logits, and writes its own row.
template <typename T>
__global__ void ctc_prefix_extension(const CtcExtendTask task) {
  const CtcFrames& frames = task.frames;
  const CtcHypothesis hypothesis = task.hypotheses[blockIdx.x];
  const int64_t first_frame = frames.offsets[hypothesis.source];
  const int64_t length = frames.offsets[hypothesis.source + 1] - first_frame;
  const bool is_empty = task.prefixes == nullptr;
  const double* const parent = is_empty ? nullptr : task.prefixes + hypothesis.row * frames.prefix_size();
  double* const own = task.extended + blockIdx.x * frames.prefix_size();
  if (!is_empty && hypothesis.label < 0) {
    for (int64_t i = threadIdx.x; i < frames.prefix_size(); i += kWarpSize) {
      own[i] = parent[i];
    }
    return;
  }

  const int64_t column = is_empty ? frames.blank : frames.columns[hypothesis.label];
  // The last label can only start anew after a blank.
  const int64_t entry = column == hypothesis.last_column ? frames.ends_in_blank() : frames.ends_in_any();
  const auto log_prob = [&](int64_t t, int64_t of) {
    const float logit = to_float(*element<T>(frames.logits, first_frame + t, of));
    return at_least_least_log_prob(logit - frames.log_sums[first_frame + t]);
  };
  double in_label = -INFINITY;
  double in_blank = is_empty ? 0 : -INFINITY;
  double score = -INFINITY;
  if (threadIdx.x == 0) {
    own[frames.ends_in_blank()] = own[frames.ends_in_any()] = in_blank;
  }
  for (int64_t start = 0; start < length; start += kWarpSize) {
    const int64_t t = start + threadIdx.x;
    const double of_label = t < length ? log_prob(t, column) : 0;
    const double of_blank = t < length ? log_prob(t, frames.blank) : 0;
    const double enter = t < length && !is_empty ? parent[entry + t] : -INFINITY;
    const double label_after = scan_paths(in_label, of_label, enter);
    const double label_before = __shfl_up_sync(kWholeWarp, label_after, 1);
    const double blank_after = scan_paths(in_blank, of_blank, threadIdx.x == 0 ? in_label : label_before);
    if (t < length) {
      own[frames.ends_in_blank() + t + 1] = blank_after;
      own[frames.ends_in_any() + t + 1] = LogAdd{}(label_after, blank_after);
    }
    score = LogAdd{}(score, of_label + enter);
    in_label = __shfl_sync(kWholeWarp, label_after, kWarpSize - 1);
    in_blank = __shfl_sync(kWholeWarp, blank_after, kWarpSize - 1);
  }
  score = warp_reduce(score, LogAdd{});
  if (threadIdx.x != 0) {
    return;
  }
  if (is_empty) {
    own[0] = 0;
  } else if (hypothesis.label == frames.impossible_label) {
    own[0] = -INFINITY;
  } else {
    own[0] = column == frames.blank ? parent[frames.ends_in_any() + length] : score;
  }
}

void launch_ctc_prefix_scores(const CtcScoresTask& task, CudaStream stream) {
  const int64_t threads = std::min<int64_t>(divide_up(task.frames.labels, kWarpSize) * kWarpSize, kLabelThreads);
  const Grid grid{
      dim3(static_cast<unsigned>(task.groups), static_cast<unsigned>(divide_up(task.frames.labels, threads))),
      dim3(static_cast<unsigned>(threads))};
  with_element_type(task.frames.logits.values.type,
                    [&]<typename T>(T) { launch("CTC prefix scores", ctc_prefix_scores<T>, grid, stream, task); });
}

void launch_ctc_prefix_extension(const CtcExtendTask& task, CudaStream stream) {
  const Grid grid{dim3(static_cast<unsigned>(task.count)), dim3(kWarpSize)};
  with_element_type(task.frames.logits.values.type, [&]<typename T>(T) {
    launch("CTC prefix extension", ctc_prefix_extension<T>, grid, stream, task);
  });
}

const CudaKernel<CtcScoresTask> kCtcPrefixScores(&launch_ctc_prefix_scores);
const CudaKernel<CtcExtendTask> kCtcPrefixExtension(&launch_ctc_prefix_extension);

}  // namespace
}  // namespace rtrain::kernels::cuda
