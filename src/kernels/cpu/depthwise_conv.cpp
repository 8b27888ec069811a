#include "kernels/cpu/depthwise_conv.h"

#include <algorithm>

#include "kernels/cpu/aligned_floats.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd.h"

// The unit of work is a strip: one vector of channels of one sequence, copied so that its frames are adjacent.
namespace rtrain::kernels {
namespace {

constexpr int kTile = 8;

struct Strip {
  int64_t input_row, input_length, output_row, output_length;
  int64_t channel, width;
};

int64_t count_strips(const DepthwiseTask& task) {
  return (std::ssize(task.input_offsets) - 1) * ceil_div(task.filter.columns, kLanes);
}

Strip strip_at(const DepthwiseTask& task, int64_t index) {
  const int64_t strips = ceil_div(task.filter.columns, kLanes);
  const int64_t sequence = index / strips;
  const int64_t channel = index % strips * kLanes;
  return {task.input_offsets[sequence],
          task.input_offsets[sequence + 1] - task.input_offsets[sequence],
          task.output_offsets[sequence],
          task.output_offsets[sequence + 1] - task.output_offsets[sequence],
          channel,
          std::min(kLanes, task.filter.columns - channel)};
}

// Room for the longest strip with padding on both sides.
int64_t strip_capacity(const DepthwiseTask& task) {
  int64_t longest = 0;
  for (size_t i = 1; i < task.input_offsets.size(); ++i) {
    longest = std::max(longest, task.input_offsets[i] - task.input_offsets[i - 1]);
  }
  return (longest + 2 * task.window.size + kTile) * kLanes;
}

RTRAIN_INLINE Vec load_channels(Floats from, int64_t width) { return width == kLanes ? load(from) : load(from, width); }

RTRAIN_INLINE void store_channels(Floats to, Vec x, int64_t width) {
  if (width == kLanes) {
    store(to, x);
  } else {
    store(to, x, width);
  }
}

// Copies the rows of `from` between vectors of zeros.
RTRAIN_INLINE void stage(const Matrix from, int64_t zeros_before, int64_t zeros_after, float* to) {
  to = std::fill_n(to, zeros_before * kLanes, 0.0F);
  for (int64_t row = 0; row < from.rows; ++row, to += kLanes) {
    store(to, load_channels(from[row], from.columns));
  }
  std::fill_n(to, zeros_after * kLanes, 0.0F);
}

// Calls emit(i, sum over j of a[i + j] * b[j]) for i below `outputs`. Reads up to a tile past what that needs of `a`.
template <typename Emit>
RTRAIN_INLINE void correlate(const float* a, const float* b, int64_t terms, int64_t outputs, const Emit& emit) {
  for (int64_t first = 0; first < outputs; first += kTile) {
    Vec sums[kTile] = {};
    for (int64_t j = 0; j < terms; ++j) {
      const Vec factor = load(b + j * kLanes);
#pragma GCC unroll 8
      for (int i = 0; i < kTile; ++i) {
        sums[i] += load(a + (first + i + j) * kLanes) * factor;
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < kTile; ++i) {
      if (first + i < outputs) {
        emit(first + i, sums[i]);
      }
    }
  }
}

}  // namespace

void depthwise_forward(const DepthwiseTask& task, const Matrix& x, Floats bias, const Matrix& y) {
  const int64_t taps = task.window.size;
  parallel_for(count_strips(task), 4, [&](int64_t begin, int64_t end) {
    const AlignedFloats inputs(strip_capacity(task));
    const AlignedFloats filter(taps * kLanes);
    for (int64_t index = begin; index < end; ++index) {
      const Strip strip = strip_at(task, index);
      stage(x.block(strip.input_row, strip.input_length, strip.channel, strip.width),
            task.window.left(strip.input_length), taps, inputs.data());
      stage(task.filter.block(0, taps, strip.channel, strip.width), 0, 0, filter.data());
      const Vec shift = load_channels(bias + strip.channel, strip.width);
      const Matrix to = y.block(strip.output_row, strip.output_length, strip.channel, strip.width);
      correlate(inputs.data(), filter.data(), taps, to.rows,
                [=](int64_t frame, Vec sum) { store_channels(to[frame], sum + shift, to.columns); });
    }
  });
}

std::vector<float> depthwise_backward(const DepthwiseTask& task, const Matrix& x, const Matrix& y_gradient,
                                      const Matrix& x_gradient) {
  const int64_t taps = task.window.size;
  const int64_t channels = task.filter.columns;
  return parallel_sums(count_strips(task), 4, (taps + 1) * channels, [&](int64_t begin, int64_t end, float* sums) {
    const AlignedFloats inputs(strip_capacity(task));
    const AlignedFloats given(strip_capacity(task));
    const AlignedFloats reversed_filter(taps * kLanes);
    for (int64_t index = begin; index < end; ++index) {
      const Strip strip = strip_at(task, index);
      const int64_t left = task.window.left(strip.input_length);
      const int64_t lead = task.window.reach() - left;
      stage(x.block(strip.input_row, strip.input_length, strip.channel, strip.width), left, taps, inputs.data());
      stage(y_gradient.block(strip.output_row, strip.output_length, strip.channel, strip.width), lead, taps,
            given.data());
      stage({task.filter[taps - 1] + strip.channel, taps, strip.width, -task.filter.stride}, 0, 0,
            reversed_filter.data());

      const Matrix to = x_gradient.block(strip.input_row, strip.input_length, strip.channel, strip.width);
      correlate(given.data(), reversed_filter.data(), taps, to.rows,
                [=](int64_t frame, Vec sum) { store_channels(to[frame], sum, to.columns); });

      const auto add_to_row = [=](int64_t row, Vec sum) {
        float* const total = sums + row * channels + strip.channel;
        store(total, load(total) + first_lanes(sum, strip.width));
      };
      const float* const frames = given.data() + lead * kLanes;
      correlate(inputs.data(), frames, strip.output_length, taps, add_to_row);
      Vec total{};
      for (int64_t frame = 0; frame < strip.output_length; ++frame) {
        total += load(frames + frame * kLanes);
      }
      add_to_row(taps, total);
    }
  });
}

}  // namespace rtrain::kernels
