#pragma once

#include <algorithm>
#include <cstdint>

namespace rtrain::kernels {

enum class Padding {
  valid,
  same,
  // `same` before behavior version 24: only as much as the last window needs, so it depends on the length.
  tight_same,
  // All before the first input, so that no output depends on a later one.
  causal,
};

// How a filter or pool slides along one axis. The default leaves the axis as it is.
struct Window {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  Padding padding = Padding::valid;

  // From the first input of a window to its last.
  int64_t reach() const { return (size - 1) * dilation; }

  int64_t outputs(int64_t length) const {
    const int64_t starts = padding == Padding::valid ? std::max<int64_t>(length - reach(), 0) : length;
    return (starts + stride - 1) / stride;
  }

  // The padding before the first input. Under the old rule it is negative if the stride leaves gaps between windows.
  int64_t left(int64_t length) const {
    if (padding == Padding::valid || length == 0) {
      return 0;
    }
    if (padding == Padding::causal) {
      return reach();
    }
    const int64_t unused = padding == Padding::tight_same ? (length - 1) % stride : 0;
    // Unlike a division, the shift rounds negative numbers down.
    return (reach() - unused) >> 1;
  }

  // How far the last window reaches past the last input.
  int64_t right(int64_t length) const {
    return std::max<int64_t>(start(outputs(length) - 1, length) + reach() + 1 - length, 0);
  }

  // The first input of an output's window; negative in the padding.
  int64_t start(int64_t output, int64_t length) const { return output * stride - left(length); }
};

}  // namespace rtrain::kernels
