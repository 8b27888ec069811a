#include "kernels/cpu/norm.h"

#include <cmath>

#include "kernels/cpu/column_sums.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd.h"

namespace rtrain::kernels {
namespace {

template <typename Lanes, typename V = typename Lanes::Vector>
float mean_of(Floats x, int64_t size, Lanes lanes) {
  V sum{};
  for_each_vector(size, [&](int64_t i, auto n) { sum += load(x + i, n); }, lanes);
  return sum_of(sum) / static_cast<float>(size);
}

template <typename Lanes, typename V = typename Lanes::Vector>
float variance_around(float mean, Floats x, int64_t size, Lanes lanes) {
  V sum{};
  for_each_vector(
      size,
      [&](int64_t i, auto n) {
        const V distance = first_lanes(load(x + i, n) - mean, n);
        sum += distance * distance;
      },
      lanes);
  return sum_of(sum) / static_cast<float>(size);
}

}  // namespace

void run(const NormTask& task) {
  const RowNorm& norm = task.norm;
  const Matrix x = task.x;
  parallel_for(x.rows, rows_per_task(x.columns), [&]<typename Lanes>(int64_t begin, int64_t end, Lanes lanes) {
    using V = typename Lanes::Vector;
    const Floats scale = norm.scale;
    const Floats bias = norm.bias;
    for (int64_t row = begin; row < end; ++row) {
      const Floats in = x[row];
      const Floats out = task.y[row];
      const float mean = norm.centred ? mean_of(in, x.columns, lanes) : 0;
      const float factor = 1 / std::sqrt(variance_around(mean, in, x.columns, lanes) + norm.eps);
      task.statistics[2 * row] = mean;
      task.statistics[2 * row + 1] = factor;
      for_each_vector(
          x.columns,
          [&](int64_t i, auto n) {
            const V scaled = (load(in + i, n) - mean) * factor * load(scale + i, n);
            store(out + i, bias ? scaled + load(bias + i, n) : scaled, n);
          },
          lanes);
    }
  });
}

void run(const NormBackwardTask& task) {
  const RowNorm& norm = task.norm;
  const Matrix x = task.x;
  const int64_t size = x.columns;
  parallel_sums_into(
      task.sums.sums, x.rows, rows_per_task(size), 2 * size,
      [&]<typename Lanes>(int64_t begin, int64_t end, float* sums, Lanes lanes) {
        using V = typename Lanes::Vector;
        const Floats scale = norm.scale;
        for (int64_t row = begin; row < end; ++row) {
          const Floats in = x[row];
          const Floats in_gradient = task.x_gradient[row];
          const Floats out_gradient = task.y_gradient[row];
          const float mean = task.statistics[2 * row];
          const float factor = task.statistics[2 * row + 1];
          const auto normalized = [&](int64_t i, auto n) { return first_lanes((load(in + i, n) - mean) * factor, n); };

          V total{};
          V along_x{};
          for_each_vector(
              size,
              [&](int64_t i, auto n) {
                const V gradient = load(out_gradient + i, n);
                const V product = gradient * normalized(i, n);
                total += gradient * load(scale + i, n);
                along_x += product * load(scale + i, n);
                store(sums + i, load(sums + i, lanes) + product);
                store(sums + size + i, load(sums + size + i, lanes) + gradient);
              },
              lanes);
          const float shift = norm.centred ? sum_of(total) / static_cast<float>(size) : 0;
          const float slope = sum_of(along_x) / static_cast<float>(size);
          for_each_vector(
              size,
              [&](int64_t i, auto n) {
                store(in_gradient + i,
                      (load(out_gradient + i, n) * load(scale + i, n) - shift - normalized(i, n) * slope) * factor, n);
              },
              lanes);
        }
      });
}

}  // namespace rtrain::kernels
