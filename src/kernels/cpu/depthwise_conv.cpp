#include "kernels/cpu/depthwise_conv.h"

#include <algorithm>
#include <vector>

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

int64_t count_strips(const DepthwiseConv& conv) { return conv.sequences * ceil_div(conv.channels, kLanes); }

Strip strip_at(const DepthwiseConv& conv, int64_t index) {
  const int64_t strips = ceil_div(conv.channels, kLanes);
  const int64_t sequence = index / strips;
  const int64_t channel = index % strips * kLanes;
  return {conv.input_offsets[sequence],
          conv.input_offsets[sequence + 1] - conv.input_offsets[sequence],
          conv.output_offsets[sequence],
          conv.output_offsets[sequence + 1] - conv.output_offsets[sequence],
          channel,
          std::min(kLanes, conv.channels - channel)};
}

void transpose_floats(const float* from, int64_t rows, int64_t columns, float* to) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      to[column * rows + row] = from[row * columns + column];
    }
  }
}

// Room for the longest strip with padding on both sides.
int64_t strip_capacity(const DepthwiseConv& conv) {
  int64_t longest = 0;
  for (int64_t i = 1; i <= conv.sequences; ++i) {
    longest = std::max(longest, conv.input_offsets[i] - conv.input_offsets[i - 1]);
  }
  return (longest + 2 * conv.taps + kTile) * kLanes;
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

void run(const DepthwiseForward& task) {
  const DepthwiseConv& conv = task.conv;
  std::vector<float> weights(conv.taps * conv.channels);
  transpose_floats(conv.filter, conv.channels, conv.taps, weights.data());
  const Matrix by_taps{weights.data(), conv.taps, conv.channels, conv.channels};
  const int64_t taps = conv.taps;
  parallel_for(count_strips(conv), 4, [&](int64_t begin, int64_t end) {
    const AlignedFloats inputs(strip_capacity(conv));
    const AlignedFloats filter(taps * kLanes);
    for (int64_t index = begin; index < end; ++index) {
      const Strip strip = strip_at(conv, index);
      stage(conv.x.block(strip.input_row, strip.input_length, strip.channel, strip.width), conv.left, taps,
            inputs.data());
      stage(by_taps.block(0, taps, strip.channel, strip.width), 0, 0, filter.data());
      const Vec shift = load_channels(task.bias + strip.channel, strip.width);
      const Matrix to = task.y.block(strip.output_row, strip.output_length, strip.channel, strip.width);
      correlate(inputs.data(), filter.data(), taps, to.rows,
                [=](int64_t frame, Vec sum) { store_channels(to[frame], sum + shift, to.columns); });
    }
  });
}

void run(const DepthwiseBackward& task) {
  const DepthwiseConv& conv = task.conv;
  std::vector<float> weights(conv.taps * conv.channels);
  transpose_floats(conv.filter, conv.channels, conv.taps, weights.data());
  const Matrix by_taps{weights.data(), conv.taps, conv.channels, conv.channels};
  const int64_t taps = conv.taps;
  const int64_t channels = conv.channels;
  const auto add_strips = [&](int64_t begin, int64_t end, float* sums) {
    const AlignedFloats inputs(strip_capacity(conv));
    const AlignedFloats given(strip_capacity(conv));
    const AlignedFloats reversed_filter(taps * kLanes);
    for (int64_t index = begin; index < end; ++index) {
      const Strip strip = strip_at(conv, index);
      const int64_t lead = taps - 1 - conv.left;
      stage(conv.x.block(strip.input_row, strip.input_length, strip.channel, strip.width), conv.left, taps,
            inputs.data());
      stage(task.y_gradient.block(strip.output_row, strip.output_length, strip.channel, strip.width), lead, taps,
            given.data());
      stage({by_taps[taps - 1] + strip.channel, taps, strip.width, -by_taps.stride}, 0, 0, reversed_filter.data());

      const Matrix to = task.x_gradient.block(strip.input_row, strip.input_length, strip.channel, strip.width);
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
  };
  const std::vector<float> totals = parallel_sums(count_strips(conv), 4, (taps + 1) * channels, add_strips);
  transpose_floats(totals.data(), taps, channels, task.sums.sums);
  std::copy_n(&totals[taps * channels], channels, task.sums.sums + taps * channels);
}

}  // namespace rtrain::kernels
