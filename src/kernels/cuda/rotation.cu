#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/rotation.cuh"

namespace rtrain::kernels::cuda {
namespace {

// Reads and writes each element once, which is the least. The angles and the partners come from the cache.
template <typename T, bool Turns>
__global__ void turn_heads(const RotationTask task) {
  const RotationTask::Part part = task.parts[blockIdx.y];
  const int64_t row = static_cast<int64_t>(blockIdx.x) * blockDim.z + threadIdx.z;
  if (row >= part.rows) {
    return;
  }
  const Rotation rotation = Turns && part.turns ? task.rotation : Rotation{};
  const int64_t position = rotation ? task.positions[row] : 0;
  const int size = static_cast<int>(task.head_dim);
  const auto from = [&](int head) { return head_at<T>(part.from, row, head); };
  for_head_packs(static_cast<int>(part.heads), size, size, from, [&](int head, int column, const Pack& x) {
    store(part.to.at(row, head) + column, turned(x, from(head), column, rotation, position, task.direction),
          size - column);
  });
}

void launch_rotation(const RotationTask& task, CudaStream stream) {
  int64_t rows = 0;
  int64_t heads = 1;
  unsigned parts = 0;
  FloatType type = FloatType::float32;
  for (unsigned i = 0; i < task.parts.size(); ++i) {
    if (const RotationTask::Part& part = task.parts[i]; part.rows > 0) {
      rows = std::max(rows, part.rows);
      heads = std::max(heads, part.heads);
      parts = i + 1;
      type = part.from.values.type;
    }
  }
  const dim3 threads = threads_for_heads(heads, task.head_dim);
  const Grid grid{dim3(static_cast<unsigned>(divide_up(rows, threads.z)), parts), threads};
  with_element_type(type, [&]<typename T>(T) {
    launch("rotation", task.rotation ? turn_heads<T, true> : turn_heads<T, false>, grid, stream, task);
  });
}

const CudaKernel<RotationTask> kRotation(&launch_rotation);

}  // namespace
}  // namespace rtrain::kernels::cuda
