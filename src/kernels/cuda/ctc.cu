#include <algorithm>
#include <cfloat>
#include <cmath>
#include <limits>

#include "kernels/ctc.h"
#include "kernels/cuda/frame_logits.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/sequences.cuh"
#include "kernels/cuda/tiles.cuh"

// Forward and backward together move 6 bytes for each 16-bit logit, which is the least possible: no log probability is
// ever stored. The lattice takes another 32 bytes for each frame and target label, and none without a gradient.
namespace rtrain::kernels::cuda {
namespace {

constexpr double kNoPath = -std::numeric_limits<double>::infinity();
constexpr double kNoSoftmax = std::numeric_limits<double>::quiet_NaN();

constexpr int kMostLatticeThreads = 512;
// The lattice is a chain of short steps, so it loads for several at once. An even number.
constexpr int kFramesAtOnce = 8;

// What the blocks of the lattice's kernel do side by side for one sequence.
enum class LatticeJob { forward, backward, sort_labels };

__device__ __forceinline__ Normalizer normalizer_of(const CtcWork& work, int64_t row) {
  return {work.normalizers[2 * row], work.normalizers[2 * row + 1]};
}

template <typename T>
__global__ void __launch_bounds__(kMostFrameThreads) ctc_normalizers_kernel(Matrix logits, float* normalizers) {
  const int64_t row = frame_row();
  const Normalizer normalizer = find_normalizer<T>(logits, row);
  if (row < logits.rows && threadIdx.x == 0) {
    normalizers[2 * row] = normalizer.largest;
    normalizers[2 * row + 1] = normalizer.log_sum;
  }
}

struct CtcSequence {
  __device__ __forceinline__ CtcSequence(const CtcBatch& batch, int64_t index)
      : first_row(batch.frame_offsets[index]),
        frames(batch.frame_offsets[index + 1] - first_row),
        first_label(batch.target_offsets[index]),
        length(batch.target_offsets[index + 1] - first_label),
        target(batch.labels + first_label) {}

  int64_t first_row, frames;
  int64_t first_label, length;
  const int64_t* target;
};

// Sums along a path grow large and need doubles; their differences do not.
template <typename... Doubles>
__device__ __forceinline__ double log_sum_exp(Doubles... terms) {
  double largest = -DBL_MAX;
  ((largest = fmax(largest, terms)), ...);
  return largest + logf((expf(static_cast<float>(terms - largest)) + ...));
}

// A thread holds one label of the target and the blank before it in registers, and needs only the label before those
// from its neighbour. A target longer than the block is wide is walked one stretch after the other. Going backward is
// the same walk with the frames and the labels reversed.
template <typename T>
__device__ __forceinline__ void walk_lattice(const CtcForward& task, int64_t index, bool backward) {
  // The frames take turns, so one barrier a frame is enough.
  __shared__ double at_labels[2][kMostLatticeThreads];
  const CtcBatch& batch = task.batch;
  const CtcWork& work = task.work;
  const CtcSequence sequence(batch, index);
  const int64_t frames = sequence.frames;
  const int64_t length = sequence.length;
  double* const edges = work.edges + (backward ? batch.logits.rows + batch.sequences : 0) + sequence.first_row + index;
  double* const cells =
      work.cells != nullptr ? work.cells + work.cell_offsets[index] + (backward ? frames * length : 0) : nullptr;
  const auto frame_at = [&](int64_t step) { return backward ? frames - 1 - step : step; };

  for (int64_t first = 0; first <= length; first += blockDim.x) {
    const int64_t place = first + threadIdx.x;
    const int64_t position = backward ? length - 1 - place : place;
    const bool has_label = place < length;
    const int64_t label = has_label ? sequence.target[position] : batch.blank;
    // The blank between two labels may be left out if they differ.
    const bool skips = has_label && place > 0 && label != sequence.target[backward ? position + 1 : position - 1];
    double at_blank = place == 0 ? 0 : kNoPath;
    double at_label = kNoPath;
    bool has_softmax = true;

    // The step after the last frame only gathers the paths into the last blank.
    for (int64_t begin = 0; begin <= frames; begin += kFramesAtOnce) {
      T blank_logits[kFramesAtOnce] = {}, label_logits[kFramesAtOnce] = {};
      Normalizer normalizers[kFramesAtOnce];
      double handed[kFramesAtOnce];
#pragma unroll
      for (int i = 0; i < kFramesAtOnce; ++i) {
        if (begin + i < frames) {
          const int64_t row = sequence.first_row + frame_at(begin + i);
          blank_logits[i] = *element<T>(batch.logits, row, batch.blank);
          label_logits[i] = *element<T>(batch.logits, row, label);
          normalizers[i] = normalizer_of(work, row);
        }
        handed[i] = threadIdx.x == 0 && first > 0 && begin + i <= frames ? edges[begin + i] : kNoPath;
      }
#pragma unroll
      for (int i = 0; i < kFramesAtOnce; ++i) {
        const int64_t step = begin + i;
        if (step > frames) {
          break;
        }
        at_labels[i % 2][threadIdx.x] = at_label;
        __syncthreads();
        const double at_previous = threadIdx.x > 0 ? at_labels[i % 2][threadIdx.x - 1] : handed[i];
        if (threadIdx.x == blockDim.x - 1 && has_label) {
          edges[step] = at_label;
        }
        const double to_label = log_sum_exp(at_label, at_blank, skips ? at_previous : kNoPath);
        at_blank = log_sum_exp(at_blank, at_previous) + normalizers[i].log_probability(to_float(blank_logits[i]));
        at_label = to_label + normalizers[i].log_probability(to_float(label_logits[i]));
        has_softmax = has_softmax && fabsf(normalizers[i].log_sum) <= FLT_MAX;
        if (cells != nullptr && has_label && step < frames) {
          cells[frame_at(step) * length + position] = backward ? to_label : at_label;
        }
      }
    }
    if (place == length && !backward) {
      // A nan must show even if no path passes through its frame.
      const double total = has_softmax ? at_blank : kNoSoftmax;
      work.totals[index] = total;
      task.log_likelihoods[index] = static_cast<float>(total);
    }
    __syncthreads();
  }
}

// Lets one thread add up all positions of a label, so that the gradient needs no atomics. Counting takes length^2
// steps, which is no more than the lattice of a sequence that is long enough.
__device__ __forceinline__ void sort_labels(const CtcSequence& sequence, const CtcWork& work) {
  const int length = static_cast<int>(sequence.length);
  for (int position = static_cast<int>(threadIdx.x); position < length; position += static_cast<int>(blockDim.x)) {
    const int64_t label = sequence.target[position];
    int smaller = 0, equal = 0, equal_before = 0;
    for (int other = 0; other < length; ++other) {
      const int64_t other_label = sequence.target[other];
      smaller += other_label < label ? 1 : 0;
      equal += other_label == label ? 1 : 0;
      equal_before += other_label == label && other < position ? 1 : 0;
    }
    const int64_t rank = sequence.first_label + smaller + equal_before;
    work.order[rank] = position;
    work.run_lengths[rank] = equal_before == 0 ? equal : 0;
  }
}

// Its time is that of the longest sequence's chain of frames, not that of its bytes.
template <typename T>
__global__ void __launch_bounds__(kMostLatticeThreads) ctc_lattice_kernel(CtcForward task) {
  const auto job = static_cast<LatticeJob>(blockIdx.y);
  if (job == LatticeJob::sort_labels) {
    sort_labels(CtcSequence(task.batch, blockIdx.x), task.work);
  } else {
    walk_lattice<T>(task, blockIdx.x, job == LatticeJob::backward);
  }
}

// The derivative by a logit is the probability that a path emits its class at that frame, less its softmax. This writes
// the second term for all classes, and then the whole for the few that a path can emit.
// Without the bound of one block, ptxas spills a register to fit more of them.
template <typename T>
__global__ void __launch_bounds__(kMostFrameThreads, 1) ctc_gradient_kernel(CtcBackward task) {
  const CtcBatch& batch = task.batch;
  const CtcWork& work = task.work;
  // Spare threads must reach the barriers. They follow the last row, and write nothing.
  const bool has_row = frame_row() < batch.logits.rows;
  const int64_t row = has_row ? frame_row() : batch.logits.rows - 1;
  const int64_t index = sequence_at(row, batch.frame_offsets, batch.sequences);
  const double total = work.totals[index];
  const bool has_path = total > kNoPath;
  // Without a path the gradient is 0, and with a nan it is nan.
  const float factor = has_path ? task.log_likelihood_gradients[index] : total == kNoPath ? 0 : NAN;
  const Normalizer normalizer = normalizer_of(work, row);
  const auto softmax = [&](float logit) { return __expf(normalizer.log_probability(logit)); };
  const T* const logits = element<T>(batch.logits, row);
  T* const gradient = element<T>(task.logits_gradient, row);

  if (has_row) {
    for_row_packs(logits, batch.logits.columns, [&](int64_t column, int count, const Pack& pack) {
      store(gradient + column, make_pack([&](int i) { return -factor * softmax(pack[i]); }), count);
    });
  }
  __syncthreads();

  const auto write = [&](int64_t label, float occupancy) {
    gradient[label] = from_float<T>(factor * (occupancy - softmax(to_float(logits[label]))));
  };
  float of_labels = 0;
  if (has_row && has_path) {
    const CtcSequence sequence(batch, index);
    const double* const up_to = work.cells + work.cell_offsets[index] + (row - sequence.first_row) * sequence.length;
    const double* const on_from = up_to + sequence.frames * sequence.length;
    const int32_t* const order = work.order + sequence.first_label;
    for (int64_t rank = threadIdx.x; rank < sequence.length; rank += blockDim.x) {
      const int run_length = work.run_lengths[sequence.first_label + rank];
      float occupancy = 0;
#pragma unroll 4
      for (int i = 0; i < run_length; ++i) {
        const int position = order[rank + i];
        occupancy += __expf(static_cast<float>(up_to[position] + on_from[position] - total));
      }
      if (run_length > 0) {
        write(sequence.target[order[rank]], occupancy);
      }
      of_labels += occupancy;
    }
  }
  // Each path emits one class at each frame, so the blank has the rest, and its cells need not be stored.
  const float of_blank = 1 - block_sum(of_labels);
  if (has_row && has_path && threadIdx.x == 0) {
    write(batch.blank, of_blank);
  }
}

void launch_ctc_forward(const CtcForward& task, CudaStream stream) {
  const CtcBatch& batch = task.batch;
  const int64_t threads = divide_up(batch.longest_target + 1, kWarpSize) * kWarpSize;
  const LatticeJob last_job = task.work.cells != nullptr ? LatticeJob::sort_labels : LatticeJob::forward;
  const Grid lattices{dim3(static_cast<unsigned>(batch.sequences), static_cast<unsigned>(last_job) + 1),
                      dim3(static_cast<unsigned>(std::min<int64_t>(threads, kMostLatticeThreads)))};
  with_element_type(batch.logits.values.type, [&]<typename T>(T) {
    launch("ctc_normalizers", ctc_normalizers_kernel<T>, frame_grid(batch.logits, 1), stream, batch.logits,
           task.work.normalizers);
    launch("ctc_lattice", ctc_lattice_kernel<T>, lattices, stream, task);
  });
}

void launch_ctc_backward(const CtcBackward& task, CudaStream stream) {
  with_element_type(task.batch.logits.values.type, [&]<typename T>(T) {
    launch("ctc_gradient", ctc_gradient_kernel<T>, frame_grid(task.batch.logits, kWarpSize), stream, task);
  });
}

const CudaKernel<CtcForward> kCtcForward(&launch_ctc_forward);
const CudaKernel<CtcBackward> kCtcBackward(&launch_ctc_backward);

}  // namespace
}  // namespace rtrain::kernels::cuda
