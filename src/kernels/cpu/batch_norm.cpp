#include "kernels/cpu/batch_norm.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/cpu/column_sums.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/vector_math.h"

namespace rtrain::kernels {
namespace {

template <typename Lanes, typename Body>
RTRAIN_INLINE void for_each_vector_of_rows(int64_t begin, int64_t end, int64_t columns, Lanes lanes, const Body& body) {
  for (int64_t row = begin; row < end; ++row) {
    for_each_vector(columns, [&](int64_t i, auto n) { body(row, i, n); }, lanes);
  }
}

template <typename V, typename Count>
RTRAIN_INLINE void add_to(float* sums, V x, Count n) {
  store(sums, load(sums, n) + x, n);
}

// The norm's numbers for each column, with room for whole vectors.
class Columns {
 public:
  Columns(const ColumnNorm& norm, int64_t count)
      : mean_(count + kWideLanes), scale_(mean_), gamma_(mean_), beta_(mean_), swish_(norm.swish) {
    for (int64_t i = 0; i < count; ++i) {
      mean_[i] = norm.mean[i];
      scale_[i] = 1 / std::sqrt(norm.variance[i] + norm.eps);
      gamma_[i] = norm.gamma[i];
      beta_[i] = norm.beta[i];
    }
  }

  template <typename Lanes, typename V = typename Lanes::Vector>
  RTRAIN_INLINE V standardize(V x, int64_t i, Lanes lanes) const {
    return (x - load(&mean_[i], lanes)) * load(&scale_[i], lanes);
  }
  // The derivative of the affine map's result by x, at fixed moments.
  template <typename Lanes, typename V = typename Lanes::Vector>
  RTRAIN_INLINE V gain(int64_t i, Lanes lanes) const {
    return load(&scale_[i], lanes) * load(&gamma_[i], lanes);
  }

  template <typename Lanes, typename V = typename Lanes::Vector>
  RTRAIN_INLINE V output(V standard, int64_t i, Lanes lanes) const {
    const auto z = affine(standard, i, lanes);
    return swish_ ? z * sigmoid(z) : z;
  }

  // Takes the output's gradient back to the result of the affine map.
  template <typename Lanes, typename V = typename Lanes::Vector>
  RTRAIN_INLINE V affine_gradient(V given, V standard, int64_t i, Lanes lanes) const {
    if (!swish_) {
      return given;
    }
    const auto z = affine(standard, i, lanes);
    const auto gate = sigmoid(z);
    return given * gate * (1.0F + z * (1.0F - gate));
  }

 private:
  template <typename Lanes, typename V = typename Lanes::Vector>
  RTRAIN_INLINE V affine(V standard, int64_t i, Lanes lanes) const {
    return standard * load(&gamma_[i], lanes) + load(&beta_[i], lanes);
  }

  std::vector<float> mean_, scale_, gamma_, beta_;
  bool swish_;
};

// The sums of each column's differences from `center`, then those of their squares.
std::vector<float> centered_sums(const Matrix& x, const float* center) {
  return parallel_sums(x.rows, rows_per_task(x.columns), 2 * x.columns,
                       [&](int64_t begin, int64_t end, float* sums, auto lanes) {
                         for_each_vector_of_rows(begin, end, x.columns, lanes, [=](int64_t row, int64_t i, auto n) {
                           const auto difference = load(x[row] + i, n) - load(center + i, n);
                           add_to(sums + i, difference, n);
                           add_to(sums + x.columns + i, difference * difference, n);
                         });
                       });
}

}  // namespace

void run(const BatchMoments& task) {
  const Matrix& x = task.x;
  float* const mean = task.mean;
  const auto rows = static_cast<float>(x.rows);
  std::fill_n(mean, x.columns, 0.0F);
  // The second pass is centred on the first one's mean, so that a large mean costs no digits.
  for (int pass = 0; pass < 2; ++pass) {
    const std::vector<float> sums = centered_sums(x, mean);
    for (int64_t i = 0; i < x.columns; ++i) {
      const float shift = sums[i] / rows;
      mean[i] += shift;
      task.variance[i] = std::max(sums[x.columns + i] / rows - shift * shift, 0.0F);
    }
  }
}

void run(const BatchNormForward& task) {
  const Matrix& x = task.x;
  const Matrix& y = task.y;
  const Columns columns(task.norm, x.columns);
  parallel_for(x.rows, rows_per_task(x.columns), [&](int64_t begin, int64_t end, auto lanes) {
    for_each_vector_of_rows(begin, end, x.columns, lanes, [=, &columns](int64_t row, int64_t i, auto n) {
      store(y[row] + i, columns.output(columns.standardize(load(x[row] + i, n), i, lanes), i, lanes), n);
    });
  });
}

void run(const BatchNormBackward& task) {
  const Matrix& x = task.x;
  const Matrix& y_gradient = task.y_gradient;
  const Matrix& x_gradient = task.x_gradient;
  const bool own_moments = task.own_moments;
  const Columns columns(task.norm, x.columns);
  const int64_t grain = rows_per_task(x.columns);
  parallel_sums_into(
      task.sums.sums, x.rows, grain, 2 * x.columns, [&](int64_t begin, int64_t end, float* sums, auto lanes) {
        for_each_vector_of_rows(begin, end, x.columns, lanes, [=, &columns](int64_t row, int64_t i, auto n) {
          const auto standard = columns.standardize(load(x[row] + i, n), i, lanes);
          const auto gradient = columns.affine_gradient(load(y_gradient[row] + i, n), standard, i, lanes);
          add_to(sums + i, gradient * standard, n);
          add_to(sums + x.columns + i, gradient, n);
        });
      });

  const float* const gamma_gradient = task.sums.sums;
  const float* const beta_gradient = task.sums.sums + x.columns;
  const float share = 1 / static_cast<float>(x.rows);
  parallel_for(x.rows, grain, [&](int64_t begin, int64_t end, auto lanes) {
    for_each_vector_of_rows(begin, end, x.columns, lanes, [=, &columns](int64_t row, int64_t i, auto n) {
      const auto standard = columns.standardize(load(x[row] + i, n), i, lanes);
      auto gradient = columns.affine_gradient(load(y_gradient[row] + i, n), standard, i, lanes);
      if (own_moments) {
        gradient -= share * (load(beta_gradient + i, n) + standard * load(gamma_gradient + i, n));
      }
      store(x_gradient[row] + i, gradient * columns.gain(i, lanes), n);
    });
  });
}

}  // namespace rtrain::kernels
