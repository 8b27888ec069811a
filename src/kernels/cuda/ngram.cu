#include <algorithm>

#include "kernels/cuda/launch.cuh"
#include "kernels/ngram.h"
#include "kernels/tiles.h"

namespace rtrain::kernels::cuda {
namespace {

constexpr int64_t kNgramThreads = 256;

// A thread for each history and label. It writes each score once, which is the least. Neighbours search the same
// n-grams, so those come from the cache.
__global__ void ngram_scores(const NgramScoresTask task) {
  const int64_t label = static_cast<int64_t>(blockIdx.y) * blockDim.x + threadIdx.x;
  if (label >= task.labels) {
    return;
  }
  const int32_t word = task.word_of_label[label];
  float score = task.levels[0][word].score;
  for (int64_t i = 0; i < task.order - 1; ++i) {
    const NgramContext context = task.contexts[blockIdx.x * (task.order - 1) + i];
    const Ngram* found = task.levels[i + 1] + context.first;
    for (int32_t count = context.count; count > 1; count -= count / 2) {
      found += found[count / 2].word <= word ? count / 2 : 0;
    }
    score = context.count > 0 && found->word == word ? found->score : score + context.back_off;
  }
  task.scores[blockIdx.x * task.labels + label] = score;
}

void launch_ngram_scores(const NgramScoresTask& task, CudaStream stream) {
  const int64_t threads = std::min<int64_t>(divide_up(task.labels, kWarpSize) * kWarpSize, kNgramThreads);
  const Grid grid{dim3(static_cast<unsigned>(task.histories), static_cast<unsigned>(divide_up(task.labels, threads))),
                  dim3(static_cast<unsigned>(threads))};
  launch("n-gram scores", ngram_scores, grid, stream, task);
}

const CudaKernel<NgramScoresTask> kNgramScores(&launch_ngram_scores);

}  // namespace
}  // namespace rtrain::kernels::cuda
