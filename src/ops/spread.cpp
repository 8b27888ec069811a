#include "ops/spread.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

namespace rtrain::ops {
namespace {

int64_t round_up(int64_t value, int64_t unit) { return (value + unit - 1) / unit * unit; }

// Where each sequence's first window starts in the buffer, and where the last one's padding ends.
struct Arrangement {
  Arrangement(const Layout& layout, const Window& window) {
    for (const int64_t length : layout.lengths()) {
      const int64_t skipped = std::max<int64_t>(-window.left(length), 0);
      starts.push_back(round_up(end + skipped, window.stride));
      end = starts.back() + window.left(length) + length + window.right(length);
    }
  }

  Lengths starts;
  int64_t end = 0;
};

void append_range(std::vector<int64_t>& places, int64_t first, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    places.push_back(first + i);
  }
}

}  // namespace

int64_t bucketed_length(int64_t length) {
  const auto unit = static_cast<int64_t>(std::max<uint64_t>(std::bit_floor(static_cast<uint64_t>(length)) / 16, 1));
  return round_up(length, unit);
}

LayoutPtr layout_after(const LayoutPtr& layout, const Window& window) {
  Lengths lengths = layout->lengths();
  for (int64_t& length : lengths) {
    length = window.outputs(length);
  }
  if (window.stride == 1 && lengths == layout->lengths()) {
    return layout;
  }
  return layout->with_lengths(std::move(lengths), {layout->times().step * window.stride, layout->times().start});
}

std::string index_name(std::string_view purpose, const Window& window) {
  return fmt::format("{} {} {} {} {}", purpose, window.size, window.stride, window.dilation,
                     static_cast<int>(window.padding));
}

at::Tensor Spread::scatter(const at::Tensor& x, double fill) const {
  const auto rule = [window = window_](const Layout& layout) {
    const Lengths starts = Arrangement(layout, window).starts;
    std::vector<int64_t> places;
    for (int64_t i = 0; i < layout.size(); ++i) {
      const int64_t length = layout.lengths()[i];
      append_range(places, starts[i] + window.left(length), length);
    }
    return places;
  };
  std::vector<int64_t> shape = x.sizes().vec();
  // Dense kernels refuse an input without one whole window.
  shape[0] = bucketed_length(std::max(Arrangement(*layout_, window_).end, window_.reach() + 1));
  return x.new_full(shape, fill).index_copy_(0, layout_->index(index_name("spread inputs", window_), rule), x);
}

Sequences Spread::gather(const at::Tensor& y) const {
  const auto rule = [window = window_](const Layout& layout) {
    const Lengths starts = Arrangement(layout, window).starts;
    std::vector<int64_t> places;
    for (int64_t i = 0; i < layout.size(); ++i) {
      append_range(places, starts[i] / window.stride, window.outputs(layout.lengths()[i]));
    }
    return places;
  };
  return {y.index_select(0, layout_->index(index_name("spread outputs", window_), rule)),
          layout_after(layout_, window_)};
}

}  // namespace rtrain::ops
