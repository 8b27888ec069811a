#include "kernels/cpu/rotation.h"

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/simd.h"

namespace rtrain::kernels {

void run(const RotationTask& task) {
  const int64_t size = task.head_dim;
  for (const RotationTask::Part& part : task.parts) {
    if (part.rows == 0) {
      continue;
    }
    parallel_for(part.rows, rows_per_task(part.heads * size), [&](int64_t begin, int64_t end) {
      Scratch scratch;
      const int64_t stride = round_up(size, kLanes);
      float* const heads = scratch.reserve(part.heads * stride);
      for (int64_t row = begin; row < end; ++row) {
        // One step for all heads before the next, so that no load has to wait for the store just before it.
        for (int64_t head = 0; head < part.heads; ++head) {
          const Floats from = part.from.at(row, head);
          for_each_vector(size, [&](int64_t i, auto n) { store(heads + head * stride + i, load(from + i, n)); });
        }
        for (int64_t head = 0; head < part.heads && part.turns; ++head) {
          turn(task.rotation, task.positions[row], heads + head * stride, task.direction);
        }
        for (int64_t head = 0; head < part.heads; ++head) {
          const Floats to = part.to.at(row, head);
          for_each_vector(size, [&](int64_t i, auto n) { store(to + i, load(heads + head * stride + i), n); });
        }
      }
    });
  }
}

}  // namespace rtrain::kernels
