#include "kernels/cpu/rows.h"

#include "kernels/cpu/column_sums.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/row_mask.h"
#include "kernels/cpu/simd.h"

namespace rtrain::kernels {
namespace {

template <typename Element>
void select_elements(Floats x, std::span<const int64_t> places, Floats y) {
  const auto* from = static_cast<const Element*>(x.data);
  auto* to = static_cast<Element*>(y.data);
  for (size_t i = 0; i < places.size(); ++i) {
    to[i] = places[i] < 0 ? Element{} : from[places[i]];
  }
}

}  // namespace

void run(const ResidualTask& task) {
  const Matrix x = task.x;
  const Matrix stream = task.stream;
  const Matrix y = task.y;
  parallel_for(x.rows, rows_per_task(x.columns), [&]<typename Lanes>(int64_t begin, int64_t end, Lanes lanes) {
    using V = typename Lanes::Vector;
    for (int64_t row = begin; row < end; ++row) {
      const RowMask factors(task.mask, row);
      const Floats in = x[row];
      const Floats out = y[row];
      const Floats base = stream ? stream[row] : Floats();
      for_each_vector(
          x.columns,
          [&](int64_t i, auto n) {
            const V masked = load(in + i, n) * factors.at(i, lanes);
            store(out + i, base ? load(base + i, n) + masked : masked, n);
          },
          lanes);
    }
  });
}

void run(const MaskedSumsTask& task) {
  const Matrix x = task.x;
  const Matrix y = task.y;
  parallel_sums_into(task.sums.sums, x.rows, rows_per_task(x.columns), x.columns,
                     [&]<typename Lanes>(int64_t begin, int64_t end, float* sums, Lanes lanes) {
                       using V = typename Lanes::Vector;
                       for (int64_t row = begin; row < end; ++row) {
                         const RowMask factors(task.mask, row);
                         const Floats in = x[row];
                         const Floats out = y ? y[row] : Floats();
                         for_each_vector(
                             x.columns,
                             [&](int64_t i, auto n) {
                               const V masked = load(in + i, n) * factors.at(i, lanes);
                               store(sums + i, load(sums + i, lanes) + masked);
                               if (out) {
                                 store(out + i, masked, n);
                               }
                             },
                             lanes);
                       }
                     });
}

std::vector<int64_t> kept_columns(const Mask& mask, int64_t columns) {
  const RowMask factors(mask, 0);
  std::vector<int64_t> kept;
  for (int64_t column = 0; column < columns; ++column) {
    if (factors.at(column)[0] != 0) {
      kept.push_back(column);
    }
  }
  return kept;
}

void select_columns(Matrix x, std::span<const int64_t> columns, Matrix y) {
  parallel_for(y.rows, rows_per_task(y.columns), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      if (!x.values.is_float32()) {
        select_elements<uint16_t>(x[row], columns, y[row]);
      } else {
        select_elements<float>(x[row], columns, y[row]);
      }
    }
  });
}

void select_rows(Matrix x, std::span<const int64_t> rows, Matrix y) {
  parallel_for(y.rows, rows_per_task(y.columns), [&]<typename Lanes>(int64_t begin, int64_t end, Lanes lanes) {
    using V = typename Lanes::Vector;
    for (int64_t row = begin; row < end; ++row) {
      const Floats in = rows[row] < 0 ? Floats() : x[rows[row]];
      const Floats out = y[row];
      for_each_vector(y.columns, [&](int64_t i, auto n) { store(out + i, in ? load(in + i, n) : V{}, n); }, lanes);
    }
  });
}

void run(const LabelSumsTask& task) {
  const Matrix x = task.x;
  const int64_t* rows = task.labels;
  const Matrix y = task.y;
  // Each thread has a range of y to itself, so the order of the terms is fixed.
  parallel_for(y.rows, rows_per_task(y.columns), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const Floats out = y[row];
      for_each_vector(y.columns, [&](int64_t i, auto n) { store(out + i, Vec{}, n); });
    }
    for (int64_t row = 0; row < x.rows; ++row) {
      if (rows[row] >= begin && rows[row] < end) {
        const Floats in = x[row];
        const Floats out = y[rows[row]];
        for_each_vector(y.columns, [&](int64_t i, auto n) { store(out + i, load(out + i, n) + load(in + i, n), n); });
      }
    }
  });
}

}  // namespace rtrain::kernels
