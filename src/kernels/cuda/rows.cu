#include <algorithm>

#include "kernels/cuda/mask.cuh"
#include "kernels/cuda/tiles.cuh"
#include "kernels/rows.h"

namespace rtrain::kernels::cuda {
namespace {

// Bias, dropout and the residual sum. It moves 6 bytes for each 16-bit element, which is the least possible.
template <typename T>
__global__ void __launch_bounds__(Tiles::kThreads) residual_kernel(ResidualTask task) {
  struct Operands {
    Stored<T> x, stream;
  };
  const int64_t column = tile_column();
  const int count = pack_count(column, task.x.columns);
  const Mask mask = resolved(task.mask);
  const Pack bias = load_optional(task.bias, column, count);
  for_tile_rows(
      count > 0 ? task.x.rows : 0,
      [&](int64_t row) {
        return Operands{fetch(element<T>(task.x, row, column), count),
                        task.stream ? fetch(element<T>(task.stream, row, column), count) : Stored<T>{}};
      },
      [&](int64_t row, const Operands& in) {
        const Pack masked = (unpack(in.x) + bias) * mask_factors(mask, row, column);
        store(element<T>(task.y, row, column), unpack(in.stream) + masked, count);
      });
}

// The gradients of dropout and bias. It moves 4 bytes for each 16-bit element, or 2 without y: the least possible.
template <typename T>
__global__ void __launch_bounds__(Tiles::kThreads) masked_sums_kernel(MaskedSumsTask task) {
  const int64_t column = tile_column();
  const int count = pack_count(column, task.x.columns);
  const Mask mask = resolved(task.mask);
  Pack sums = {};
  for_tile_rows(
      count > 0 ? task.x.rows : 0, [&](int64_t row) { return fetch(element<T>(task.x, row, column), count); },
      [&](int64_t row, const Stored<T>& x) {
        const Pack masked = unpack(x) * mask_factors(mask, row, column);
        sums += masked;
        if (task.y) {
          store(element<T>(task.y, row, column), masked, count);
        }
      });
  if (task.sums.sums != nullptr) {
    store_tile_sums(sums, task.sums.work, task.x.columns);
  }
}

// The block that comes to the first place of a label adds up all its rows, so no two write to one row of y. It reads x
// once, and writes only the rows of labels that occur.
template <typename T>
__global__ void __launch_bounds__(Tiles::kThreads) label_sums_kernel(LabelSumsTask task) {
  const int64_t column = tile_column();
  const int count = pack_count(column, task.x.columns);
  for (int64_t first = blockIdx.y; first < task.x.rows; first += gridDim.y) {
    const int64_t label = task.labels[first];
    if (first > 0 && task.labels[first - 1] == label) {
      continue;
    }
    const auto has_label = [&](int64_t place) { return place < task.x.rows && task.labels[place] == label; };
    Pack sums = {};
    for (int64_t start = first + threadIdx.y; has_label(start); start += Tiles::kRowsAtOnce * blockDim.y) {
      int64_t rows[Tiles::kRowsAtOnce];
      Stored<T> fetched[Tiles::kRowsAtOnce];
#pragma unroll
      for (int i = 0; i < Tiles::kRowsAtOnce; ++i) {
        const int64_t place = start + i * blockDim.y;
        rows[i] = has_label(place) ? task.rows[place] : -1;
      }
#pragma unroll
      for (int i = 0; i < Tiles::kRowsAtOnce; ++i) {
        fetched[i] = rows[i] >= 0 ? fetch(element<T>(task.x, rows[i], column), count) : Stored<T>{};
      }
#pragma unroll
      for (int i = 0; i < Tiles::kRowsAtOnce; ++i) {
        sums += unpack(fetched[i]);
      }
    }
    store_column_sums(sums, element<float>(task.y, label), column - threadIdx.x * kPack, task.x.columns);
  }
}

void launch_residual(const ResidualTask& task, CudaStream stream) {
  with_element_type(task.x.values.type, [&]<typename T>(T) {
    launch("residual", residual_kernel<T>, grid_of({task.x.rows, task.x.columns}), stream, task);
  });
}

void launch_masked_sums(const MaskedSumsTask& task, CudaStream stream) {
  const Tiles tiles(task.x.rows, task.x.columns);
  with_element_type(task.x.values.type,
                    [&]<typename T>(T) { launch("masked_sums", masked_sums_kernel<T>, grid_of(tiles), stream, task); });
  add_parts(task.sums, tiles.parts, task.x.columns, stream);
}

void launch_label_sums(const LabelSumsTask& task, CudaStream stream) {
  Tiles tiles(task.x.rows, task.x.columns);
  // Most blocks find little to do, and those that find much should not have to wait for each other.
  tiles.parts = std::min(task.x.rows, 4 * tiles.parts);
  with_element_type(task.x.values.type,
                    [&]<typename T>(T) { launch("label_sums", label_sums_kernel<T>, grid_of(tiles), stream, task); });
}

const CudaKernel<LabelSumsTask> kLabelSums(&launch_label_sums);
const CudaKernel<ResidualTask> kResidual(&launch_residual);
const CudaKernel<MaskedSumsTask> kMaskedSums(&launch_masked_sums);

}  // namespace
}  // namespace rtrain::kernels::cuda
