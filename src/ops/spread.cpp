#include "ops/spread.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

namespace rtrain::ops {
namespace {

int64_t round_up(int64_t value, int64_t unit) { return (value + unit - 1) / unit * unit; }

// cuDNN and oneDNN plan anew for each shape and keep the plan, so the buffer has one of 16 lengths in each octave.
int64_t bucketed(int64_t length) {
  const auto unit = static_cast<int64_t>(std::max<uint64_t>(std::bit_floor(static_cast<uint64_t>(length)) / 16, 1));
  return round_up(length, unit);
}

void append_range(std::vector<int64_t>& places, int64_t first, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    places.push_back(first + i);
  }
}

}  // namespace

LayoutPtr layout_after(const LayoutPtr& layout, const Window& window) {
  Lengths lengths = layout->lengths();
  for (int64_t& length : lengths) {
    length = window.outputs(length);
  }
  return lengths == layout->lengths() ? layout : layout->with_lengths(std::move(lengths));
}

std::string index_name(std::string_view purpose, const Window& window) {
  return fmt::format("{} {} {} {} {}", purpose, window.size, window.stride, window.dilation,
                     static_cast<int>(window.padding));
}

Spread::Spread(LayoutPtr layout, const Window& window) : layout_(std::move(layout)), window_(window) {
  for (const int64_t length : layout_->lengths()) {
    const int64_t skipped = std::max<int64_t>(-window.left(length), 0);
    starts_.push_back(round_up(end_ + skipped, window.stride));
    end_ = starts_.back() + window.left(length) + length + window.right(length);
  }
}

at::Tensor Spread::scatter(const at::Tensor& x, double fill) const {
  const at::Tensor& places = layout_->index(index_name("spread inputs", window_), [&] {
    std::vector<int64_t> result;
    for (int64_t i = 0; i < layout_->size(); ++i) {
      const int64_t length = layout_->lengths()[i];
      append_range(result, starts_[i] + window_.left(length), length);
    }
    return result;
  });
  std::vector<int64_t> shape = x.sizes().vec();
  // Dense kernels refuse an input without one whole window.
  shape[0] = bucketed(std::max(end_, window_.reach() + 1));
  return x.new_full(shape, fill).index_copy_(0, places, x);
}

Sequences Spread::gather(const at::Tensor& y) const {
  const at::Tensor& places = layout_->index(index_name("spread outputs", window_), [&] {
    std::vector<int64_t> result;
    for (int64_t i = 0; i < layout_->size(); ++i) {
      append_range(result, starts_[i] / window_.stride, window_.outputs(layout_->lengths()[i]));
    }
    return result;
  });
  return {y.index_select(0, places), layout_after(layout_, window_)};
}

}  // namespace rtrain::ops
