#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "kernels/cpu/parallel.h"

// How the threads share the result of a matrix product.
namespace rtrain::kernels {

struct Extent {
  int64_t rows;
  int64_t columns;
};

// The size of `parts` nearly equal parts, as a multiple of `unit`.
constexpr int64_t part_size(int64_t size, int64_t parts, int64_t unit) { return round_up(ceil_div(size, parts), unit); }

// The block that one thread computes. Fetching and packing its factors costs each thread as much as if its block were
// larger by `overhead`.
inline Extent best_share(Extent whole, Extent tile, Extent overhead, int64_t threads) {
  Extent best{};
  int64_t least_cost = std::numeric_limits<int64_t>::max();
  for (int64_t across = 1; across <= threads; ++across) {
    const Extent share{part_size(whole.rows, threads / across, tile.rows),
                       part_size(whole.columns, across, tile.columns)};
    const int64_t cost = (share.rows + overhead.rows) * (std::min(share.columns, whole.columns) + overhead.columns);
    if (cost < least_cost) {
      best = share;
      least_cost = cost;
    }
  }
  return best;
}

// Calls body(row, height, column, width) on each thread, for blocks that start at whole tiles and cover the result.
template <typename Body>
void for_each_share(Extent whole, int64_t depth, Extent tile, const Body& body, Extent overhead = {16, 6}) {
  constexpr int64_t kTermsPerThread = 1 << 17;
  const Extent share =
      best_share(whole, tile, overhead, count_parts((whole.rows + 16) * whole.columns * depth, kTermsPerThread));
  const int64_t across = ceil_div(whole.columns, share.columns);
  run_parts(ceil_div(whole.rows, share.rows) * across, [&](int64_t part) {
    const int64_t row = part / across * share.rows;
    const int64_t column = part % across * share.columns;
    body(row, std::min(share.rows, whole.rows - row), column, std::min(share.columns, whole.columns - column));
  });
}

}  // namespace rtrain::kernels
