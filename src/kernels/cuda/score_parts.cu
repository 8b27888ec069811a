#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tiles.cuh"
#include "kernels/score_parts.h"

namespace rtrain::kernels::cuda {
namespace {

constexpr int kChoiceThreads = 128;

// Reads each part and writes the sum once, which is the least.
__global__ void weighted_sum_of_scores(const WeightedSumTask task) {
  const int64_t column = tile_column();
  const int count = pack_count(column, task.sum.columns);
  const auto add_parts_of = [&](int64_t row) {
    Pack sum{};
#pragma unroll 1
    for (int i = 0; i < task.parts.count; ++i) {
      if (const ScoreParts::Part part = task.parts.of[i]; part.weight != 0) {
        sum += load(part.values[row] + column, count) * part.weight;
      }
    }
    return sum;
  };
  for_tile_rows<1>(task.sum.rows, add_parts_of,
                   [&](int64_t row, const Pack& sum) { store(element<float>(task.sum, row, column), sum, count); });
}

// A thread for each choice, which reads only its own scores.
__global__ void chosen_scores(const ChosenScoresTask task) {
  const int64_t choice = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (choice >= task.choices) {
    return;
  }
  const int64_t run = choice / task.choices_per_row;
  const int64_t row = task.rows != nullptr ? task.rows[run] : run;
  const int64_t label = task.labels[choice];
  double* const entries = task.table + choice * (1 + task.parts.count);
  entries[0] = static_cast<double>(label);
  for (int i = 0; i < task.parts.count; ++i) {
    const ScoreParts::Part part = task.parts.of[i];
    entries[1 + i] = load(part.values[row] + label, 1)[0] - (part.log_sums != nullptr ? part.log_sums[row] : 0);
  }
}

void launch_weighted_sum(const WeightedSumTask& task, CudaStream stream) {
  launch("weighted sum of scores", weighted_sum_of_scores, grid_of(Tiles(task.sum.rows, task.sum.columns)), stream,
         task);
}

void launch_chosen_scores(const ChosenScoresTask& task, CudaStream stream) {
  const Grid grid{dim3(static_cast<unsigned>(divide_up(task.choices, kChoiceThreads))), dim3(kChoiceThreads)};
  launch("chosen scores", chosen_scores, grid, stream, task);
}

const CudaKernel<WeightedSumTask> kWeightedSum(&launch_weighted_sum);
const CudaKernel<ChosenScoresTask> kChosenScores(&launch_chosen_scores);

}  // namespace
}  // namespace rtrain::kernels::cuda
