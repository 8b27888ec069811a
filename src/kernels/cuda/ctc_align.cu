#include <algorithm>

#include "kernels/ctc_align.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/tiles.h"

namespace rtrain::kernels::cuda {
namespace {

constexpr int kMostStateThreads = 512;

// A block aligns one target. Its time is that of the chain of frames, not that of its bytes.
__global__ void __launch_bounds__(kMostStateThreads) ctc_align_kernel(CtcAlignTask task) {
  const CtcAligner aligner(task, blockIdx.x);
  for (int64_t frame = 0; frame < aligner.frames(); ++frame) {
    for (int64_t state = threadIdx.x; state < aligner.states(); state += blockDim.x) {
      aligner.advance(frame, state);
    }
    __syncthreads();
  }
  if (threadIdx.x == 0) {
    aligner.trace_back();
  }
}

void launch_ctc_align(const CtcAlignTask& task, CudaStream stream) {
  const int64_t threads = divide_up(2 * task.longest_target + 1, kWarpSize) * kWarpSize;
  const Grid grid{dim3(static_cast<unsigned>(task.targets)),
                  dim3(static_cast<unsigned>(std::min<int64_t>(threads, kMostStateThreads)))};
  launch("ctc_align", ctc_align_kernel, grid, stream, task);
}

const CudaKernel<CtcAlignTask> kCtcAlign(&launch_ctc_align);

}  // namespace
}  // namespace rtrain::kernels::cuda
