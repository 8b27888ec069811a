#include "kernels/attention_tile.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/rotation.cuh"

// Between packed heads and the padded arrays that cuBLAS multiplies. Each kernel reads and writes every element once.
namespace rtrain::kernels::cuda {
namespace {

// The padded row that a thread works on. blockIdx.y chooses the part.
struct PaddedRow {
  __device__ __forceinline__ PaddedRow(const HeadPadding& task, const PaddedHeads& part) {
    const auto length = static_cast<unsigned>(part.length);
    const int64_t rows = (part.offsets != nullptr ? task.tile.sequences : 1) * length;
    const unsigned index = blockIdx.x * blockDim.z + threadIdx.z;
    exists = index < rows;
    if (!exists) {
      return;
    }
    start = index * task.padded_head_dim();
    head_stride = rows * task.padded_head_dim();
    position = part.first + index % length;
    int64_t end = part.rows;
    packed_row = position;
    if (part.offsets != nullptr) {
      const int64_t sequence = task.tile.sequence(index / length);
      packed_row += part.offsets[sequence];
      end = part.offsets[sequence + 1];
    }
    is_real = position >= 0 && packed_row < end;
  }

  bool exists = false;
  // Otherwise it is padding.
  bool is_real = false;
  // In the padded array.
  int64_t start = 0;
  int64_t head_stride = 0;
  int64_t position = 0;
  int64_t packed_row = 0;
};

// The packed heads are Ts too.
template <typename T, bool Turns>
__global__ void pad_heads(const PadHeadsTask task) {
  const PaddedHeads part = task.parts[blockIdx.y];
  const PaddedRow row(task, part);
  if (!row.exists) {
    return;
  }
  const Rotation rotation = Turns && part.turns ? task.rotation : Rotation{};
  const int size = static_cast<int>(task.head_dim);
  const auto from = [&](int head) {
    return head_at<T>(part.packed, row.packed_row,
                      part.group_size == 1 ? head : head / static_cast<int>(part.group_size));
  };
  for_head_packs(static_cast<int>(task.heads), size, row.is_real ? size : 0, from, [&](int head, int column, Pack x) {
    if (row.is_real) {
      x = turned(x, from(head), column, rotation, row.position) * part.scale +
          load_optional(part.bias.values, head * part.bias.stride + column, size - column);
    }
    store(static_cast<T*>(part.padded.data) + row.start + head * row.head_stride + column, x, kPack);
  });
}

// The packed heads may have any type.
template <typename T, bool Turns>
__global__ void pack_heads(const PackHeadsTask task) {
  const PaddedHeads part = task.parts[blockIdx.y];
  const PaddedRow row(task, part);
  if (!row.is_real) {
    return;
  }
  const Rotation rotation = Turns && part.turns ? task.rotation : Rotation{};
  const int size = static_cast<int>(task.head_dim);
  const int heads = static_cast<int>(task.heads);
  const int group_size = static_cast<int>(part.group_size);
  const T* const padded = static_cast<const T*>(part.padded.data) + row.start;
  const auto first_of_group = [&](int head) { return padded + head * group_size * row.head_stride; };
  const int readable = static_cast<int>(task.padded_head_dim());
  for_head_packs(heads / group_size, size, readable, first_of_group, [&](int head, int column, const Pack& first) {
    Pack sum = turned(first, first_of_group(head), column, rotation, row.position, -1);
#pragma unroll 1
    for (int copy = 0; copy < part.copies; ++copy) {
#pragma unroll 1
      for (int member = copy == 0 ? 1 : 0; member < group_size; ++member) {
        const T* const other = first_of_group(head) + (copy * heads + member) * row.head_stride;
        sum += turned(load(other + column, kPack), other, column, rotation, row.position, -1);
      }
    }
    const Floats to = part.packed.at(row.packed_row, head) + column;
    store(to, sum * part.scale + (part.adds ? load(to, size - column) : Pack{}), size - column);
  });
}

Grid padding_grid(const HeadPadding& task) {
  int64_t rows = 0;
  unsigned parts = 0;
  for (unsigned i = 0; i < task.parts.size(); ++i) {
    if (const PaddedHeads& part = task.parts[i]; part.length > 0) {
      rows = std::max(rows, (part.offsets != nullptr ? task.tile.sequences : 1) * part.length);
      parts = i + 1;
    }
  }
  const dim3 threads = threads_for_heads(task.heads, task.head_dim);
  return {dim3(static_cast<unsigned>(divide_up(rows, threads.z)), parts), threads};
}

void launch_pad_heads(const PadHeadsTask& task, CudaStream stream) {
  with_element_type(task.parts[0].padded.type, [&]<typename T>(T) {
    launch("pad heads", task.rotation ? pad_heads<T, true> : pad_heads<T, false>, padding_grid(task), stream, task);
  });
}

void launch_pack_heads(const PackHeadsTask& task, CudaStream stream) {
  with_element_type(task.parts[0].padded.type, [&]<typename T>(T) {
    launch("pack heads", task.rotation ? pack_heads<T, true> : pack_heads<T, false>, padding_grid(task), stream, task);
  });
}

const CudaKernel<PadHeadsTask> kPadHeads(&launch_pad_heads);
const CudaKernel<PackHeadsTask> kPackHeads(&launch_pack_heads);

}  // namespace
}  // namespace rtrain::kernels::cuda
