#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <string_view>

#include "kernels/window.h"
#include "ops/layout.h"

namespace rtrain::ops {

using kernels::Padding;
using kernels::Window;

// Rounds up to one of 16 lengths in each octave, since cuDNN, cuFFT and oneDNN plan anew for each shape and keep the
// plan.
int64_t bucketed_length(int64_t length);

// The same sequences, with one frame for each place of the window.
LayoutPtr layout_after(const LayoutPtr& layout, const Window& window);

// Lets a dense kernel slide a window over packed sequences. They are laid out in one buffer, each with its own padding
// and starting at a multiple of the stride; the kernel runs over that without padding, and its real frames are kept.
class Spread {
 public:
  Spread(LayoutPtr layout, const Window& window) : layout_(std::move(layout)), window_(window) {}

  // [rows, ...] to [buffer length, ...], with `fill` in the gaps.
  at::Tensor scatter(const at::Tensor& x, double fill) const;
  // From the kernel's result, with time first.
  Sequences gather(const at::Tensor& y) const;

 private:
  LayoutPtr layout_;
  Window window_;
};

// The window as part of the name of a Layout's index.
std::string index_name(std::string_view purpose, const Window& window);

}  // namespace rtrain::ops
