#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/host_device.h"

// How CUDA kernels divide a matrix among their threads. Callers need that to size the work space of a sum. It depends
// on the matrix alone, so a sum has the same order on every GPU.
namespace rtrain::kernels {

// The adjacent elements that a thread moves at once: 16 bytes of a 16-bit type.
constexpr int kPack = 8;
constexpr int kWarpSize = 32;

RTRAIN_HOST_DEVICE constexpr int64_t divide_up(int64_t size, int64_t divisor) { return (size + divisor - 1) / divisor; }

// The threads for `packs` packs side by side: a power of two within a warp, or whole warps.
constexpr int threads_for_packs(int64_t packs) {
  int threads = 1;
  while (threads < packs && threads < kWarpSize) {
    threads *= 2;
  }
  return packs <= kWarpSize ? threads : static_cast<int>(divide_up(packs, kWarpSize) * kWarpSize);
}

// A block is `width` threads wide and `height` high. Each thread keeps its columns and steps down the rows, so it can
// hold their bias and their sums in registers. The grid is `across` blocks wide and `parts` high.
struct Tiles {
  static constexpr int kThreads = 256;
  // The rows that a thread has in flight.
  static constexpr int kRowsAtOnce = 4;
  // Enough to fill the largest GPU about twice.
  static constexpr int64_t kMostBlocks = 1024;

  constexpr Tiles(int64_t rows, int64_t columns)
      : width(threads_for_packs(std::min<int64_t>(divide_up(columns, kPack), kWarpSize))),
        height(kThreads / width),
        across(std::max<int64_t>(divide_up(columns, width * kPack), 1)),
        parts(even_parts(divide_up(rows, height * kRowsAtOnce), divide_up(kMostBlocks, across))) {}

  // At most `most` parts, and no more than it takes to finish `steps` in as few rounds.
  static constexpr int64_t even_parts(int64_t steps, int64_t most) {
    return steps == 0 ? 0 : divide_up(steps, divide_up(steps, most));
  }

  int width;
  int height;
  int64_t across;
  int64_t parts;
};

// Sums over the rows of a matrix. A GPU takes two kernels for them, and no atomics: each part of the rows writes its
// own sums to a row of `work`, and then these are added.
struct ColumnSums {
  // Null if they are not wanted.
  float* sums = nullptr;
  // [parts, number of sums]. The CPU needs none.
  float* work = nullptr;
};

}  // namespace rtrain::kernels
