#include <algorithm>

#include "kernels/cuda/frame_logits.cuh"
#include "kernels/transducer.h"

namespace rtrain::kernels::cuda {
namespace {

constexpr int kMostDiagonalThreads = 256;

// It reads each logit once.
template <typename T>
__global__ void __launch_bounds__(kMostFrameThreads) pair_scores_kernel(PairScoresTask task) {
  const int64_t row = frame_row();
  const Normalizer normalizer = find_normalizer<T>(task.logits, row);
  if (row < task.logits.rows && threadIdx.x == 0) {
    task.normalizers[row] = normalizer.largest + normalizer.log_sum;
    task.scores[2 * row] = normalizer.log_probability(to_float(*element<T>(task.logits, row, task.blank)));
    task.scores[2 * row + 1] = normalizer.log_probability(to_float(*element<T>(task.logits, row, task.labels[row])));
  }
}

// It reads and writes each logit once.
template <typename T>
__global__ void __launch_bounds__(kMostFrameThreads, 1) pair_gradient_kernel(PairGradientTask task) {
  const int64_t row = frame_row();
  if (row >= task.logits.rows) {
    return;
  }
  const int64_t label = task.labels[row];
  const float normalizer = task.normalizers[row];
  const float of_blank = task.score_gradients[2 * row];
  const float of_label = task.score_gradients[2 * row + 1];
  T* const logits = element<T>(task.logits, row);
  for_row_packs(logits, task.logits.columns, [&](int64_t column, int count, const Pack& pack) {
    const int blank_at = static_cast<int>(task.blank - column);
    const int label_at = static_cast<int>(label - column);
    const Pack gradient = make_pack([&](int i) {
      return (i == blank_at ? of_blank : 0) + (i == label_at ? of_label : 0) -
             (of_blank + of_label) * __expf(pack[i] - normalizer);
    });
    store(logits + column, gradient, count);
  });
}

// A block walks the diagonals of one sequence, from both corners at once. Its time is that of this chain, not that of
// its bytes.
__global__ void __launch_bounds__(kMostDiagonalThreads) transducer_lattice_kernel(TransducerLatticeTask task) {
  const TransducerLattice lattice(task, blockIdx.x);
  const int64_t last = lattice.frames() - 1 + lattice.labels();
  for (int64_t diagonal = 0; diagonal <= last; ++diagonal) {
    for (int64_t position = threadIdx.x; position <= lattice.labels(); position += blockDim.x) {
      lattice.sum_paths_to(diagonal - position, position);
      lattice.sum_paths_from(last - diagonal - position, position);
    }
    __syncthreads();
  }
  const double total = lattice.total();
  for (int64_t pair = threadIdx.x; pair < lattice.pairs(); pair += blockDim.x) {
    lattice.write_occupancies(pair, total);
  }
  if (threadIdx.x == 0) {
    task.log_likelihoods[blockIdx.x] = static_cast<float>(total);
  }
}

void launch_pair_scores(const PairScoresTask& task, CudaStream stream) {
  with_element_type(task.logits.values.type, [&]<typename T>(T) {
    launch("pair_scores", pair_scores_kernel<T>, frame_grid(task.logits, 1), stream, task);
  });
}

void launch_pair_gradient(const PairGradientTask& task, CudaStream stream) {
  with_element_type(task.logits.values.type, [&]<typename T>(T) {
    launch("pair_gradient", pair_gradient_kernel<T>, frame_grid(task.logits, 1), stream, task);
  });
}

void launch_transducer_lattice(const TransducerLatticeTask& task, CudaStream stream) {
  const int64_t threads = divide_up(task.longest_target + 1, kWarpSize) * kWarpSize;
  const Grid grid{dim3(static_cast<unsigned>(task.sequences)),
                  dim3(static_cast<unsigned>(std::min<int64_t>(threads, kMostDiagonalThreads)))};
  launch("transducer_lattice", transducer_lattice_kernel, grid, stream, task);
}

const CudaKernel<PairScoresTask> kPairScores(&launch_pair_scores);
const CudaKernel<PairGradientTask> kPairGradient(&launch_pair_gradient);
const CudaKernel<TransducerLatticeTask> kTransducerLattice(&launch_transducer_lattice);

}  // namespace
}  // namespace rtrain::kernels::cuda
