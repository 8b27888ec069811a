#include <cmath>

#include "kernels/cpu/attention.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/rotation.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/softmax.h"

namespace rtrain::kernels {

void attend_step(const AttentionStep& step, const AttentionRows& rows) {
  const int64_t size = step.head_size;
  const int64_t length = step.position + 1;
  const int64_t frame = step.heads * 2 * size;
  const float scale = 1 / std::sqrt(static_cast<float>(size));
  const Rotation rotation(step.position, step.rotary ? 1 : 0, size);

  parallel_for(step.rows * step.heads, rows_per_task(2 * size * length), [&](int64_t begin, int64_t end) {
    Scratch scratch;
    float* query = scratch.reserve(round_up(size, kLanes) + round_up(length, kLanes));
    float* weights = query + round_up(size, kLanes);
    for (int64_t item = begin; item < end; ++item) {
      const int64_t row = item / step.heads;
      const int64_t head = item % step.heads;
      const Floats keys = step.cache + (row * step.hypothesis_stride + head * 2 * size);
      const Floats values = keys + size;
      for_each_vector(size, [&](int64_t i, auto n) {
        const auto placed = [&](Vec x) { return step.rotary ? rotation.turn(x, 0, i) : x; };
        store(query + i, placed(load(rows.q.at(row, head) + i, n)) * scale);
        store(keys + (step.position * frame + i), placed(load(rows.k.at(row, head) + i, n)), n);
        store(values + (step.position * frame + i), load(rows.v.at(row, head) + i, n), n);
      });
      for (int64_t t = 0; t < length; ++t) {
        Vec sum{};
        for_each_vector(size, [&](int64_t i, auto n) { sum += load(query + i) * load(keys + (t * frame + i), n); });
        weights[t] = sum_of(sum);
      }
      softmax(weights, length, round_up(length, kLanes));
      for_each_vector(size, [&](int64_t i, auto n) {
        Vec sum{};
        for (int64_t t = 0; t < length; ++t) {
          sum += weights[t] * load(values + (t * frame + i), n);
        }
        store(rows.result.at(row, head) + i, sum, n);
      });
    }
  });
}

}  // namespace rtrain::kernels
