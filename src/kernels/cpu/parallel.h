#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <functional>
#include <vector>

#include "kernels/cpu/wide_vectors.h"

// Loops on ATen's OpenMP threads. Work is divided by sizes and the thread count alone, so results are reproducible.
namespace rtrain::kernels {

// A grain that makes waking a thread worthwhile, for rows of `columns` elements.
constexpr int64_t rows_per_task(int64_t columns) { return 1 + 2048 / (columns + 1); }

// Into how many parts `size` items are cut, each of at least `grain`: at most one a thread, and at least one.
int64_t count_parts(int64_t size, int64_t grain);

// Runs body(0) ... body(parts - 1) at once. An exception from any of them is thrown here.
void run_parts(int64_t parts, const std::function<void(int64_t)>& body);

// Calls body(arguments...), vectorized, or body(arguments..., lanes) if it takes those.
template <typename Body, typename... Arguments>
void call_vectorized(const Body& body, Arguments... arguments) {
  if constexpr (std::invocable<Body, Arguments...>) {
    vectorized([&] { body(arguments...); });
  } else {
    with_widest_vectors([&](auto lanes) { body(arguments..., lanes); });
  }
}

// Calls body(begin, end) in that way, on ranges that cover `size` items.
template <typename Body>
void parallel_for(int64_t size, int64_t grain, const Body& body) {
  const int64_t parts = count_parts(size, grain);
  run_parts(parts, [&](int64_t part) { call_vectorized(body, size * part / parts, size * (part + 1) / parts); });
}

// The same with body(begin, end, sums), which adds to `width` floats of its own; gives the totals. The floats start as
// 0 and are followed by room for a whole vector.
template <typename Body>
std::vector<float> parallel_sums(int64_t size, int64_t grain, int64_t width, const Body& body) {
  const int64_t parts = count_parts(size, grain);
  std::vector<std::vector<float>> sums(parts);
  run_parts(parts, [&](int64_t part) {
    // The spare elements also keep the threads' sums on different cache lines.
    sums[part].resize(width + 4 * kLanes);
    call_vectorized(body, size * part / parts, size * (part + 1) / parts, sums[part].data());
  });
  for (int64_t part = 1; part < parts; ++part) {
    std::transform(sums[0].begin(), sums[0].end(), sums[part].begin(), sums[0].begin(), std::plus());
  }
  sums[0].resize(width);
  return std::move(sums[0]);
}

}  // namespace rtrain::kernels
