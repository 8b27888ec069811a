#include "kernels/cpu/rotation.h"

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/simd.h"

namespace rtrain::kernels {

void rotate(const RotationTask& task) {
  const int64_t width = task.x.columns;
  parallel_for(task.x.rows, rows_per_task(width), [&](int64_t begin, int64_t end) {
    Scratch scratch;
    float* heads = scratch.reserve(round_up(width, kLanes));
    for (int64_t row = begin; row < end; ++row) {
      for_each_vector(width, [&](int64_t i, auto n) { store(heads + i, load(task.x[row] + i, n)); });
      for (int64_t column = 0; column < width; column += task.head_dim) {
        turn(task.rotation, task.positions[row], heads + column, task.direction);
      }
      for_each_vector(width, [&](int64_t i, auto n) { store(task.y[row] + i, load(heads + i), n); });
    }
  });
}

}  // namespace rtrain::kernels
