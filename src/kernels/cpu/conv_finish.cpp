#include "kernels/cpu/conv_finish.h"

#include <algorithm>
#include <cstring>

#include "kernels/cpu/simd.h"

namespace rtrain::kernels {
namespace {

using ByteVec = uint8_t __attribute__((vector_size(kLanes)));
using ByteVec512 = uint8_t __attribute__((vector_size(sizeof(IntVec))));
constexpr int32_t kCutOff = ConvFinish::kLargestPool;

RTRAIN_INLINE void store_choices(uint8_t* to, IntVec choices) {
  const auto all_bytes = bits_as<ByteVec512>(choices);
  const ByteVec bytes = __builtin_shufflevector(all_bytes, all_bytes, 0, 4, 8, 12, 16, 20, 24, 28);
  std::memcpy(to, &bytes, sizeof bytes);
}

RTRAIN_INLINE IntVec load_choices(const uint8_t* from) {
  return IntVec{from[0], from[1], from[2], from[3], from[4], from[5], from[6], from[7]};
}

// Calls body(output, first feature, number of features) for each window, without its padding.
template <typename Body>
RTRAIN_INLINE void for_each_window(const Window pool, const int64_t features, const Body& body) {
  const int64_t outputs = pool.outputs(features);
  int64_t start = pool.start(0, features);
  for (int64_t output = 0; output < outputs; ++output, start += pool.stride) {
    const int64_t first = std::max<int64_t>(start, 0);
    body(output, first, static_cast<int32_t>(std::min(start + pool.size, features) - first));
  }
}

}  // namespace

int64_t ConvFinish::padded_channels() const { return round_up(channels, kLanes); }

void ConvFinish::forward(const float* sums, const float* bias, Floats result, uint8_t* choices) const {
  vectorized([=, finish = *this] {
    const int64_t stride = finish.padded_channels();
    for_each_window(finish.pool, finish.features, [=](int64_t output, int64_t first, int32_t count) {
      for_each_vector(finish.channels, [=](int64_t i, auto n) {
        Vec best = load(sums + first * stride + i);
        IntVec choice{};
        for (int32_t other = 1; other < count; ++other) {
          const Vec x = load(sums + (first + other) * stride + i);
          // A NaN wins.
          const IntVec wins = (x > best) | (x != x);  // NOLINT(misc-redundant-expression)
          best = wins ? x : best;
          choice = wins ? other + IntVec{} : choice;
        }
        best += load(bias + i, n);
        if (finish.relu) {
          choice = best <= 0 ? kCutOff + IntVec{} : choice;
          best = max(Vec{}, best);
        }
        store(result + (output * finish.channels + i), best, n);
        if (choices != nullptr) {
          store_choices(choices + output * stride + i, choice);
        }
      });
    });
  });
}

void ConvFinish::backward(Floats gradient, const uint8_t* choices, float* sums_gradient, float* bias_gradient) const {
  vectorized([=, finish = *this] {
    const int64_t stride = finish.padded_channels();
    for_each_window(finish.pool, finish.features, [=](int64_t output, int64_t first, int32_t count) {
      for_each_vector(finish.channels, [=](int64_t i, auto n) {
        const Vec given = load(gradient + (output * finish.channels + i), n);
        const IntVec choice = load_choices(choices + output * stride + i);
        for (int32_t feature = 0; feature < count; ++feature) {
          store(sums_gradient + (first + feature) * stride + i, choice == feature ? given : Vec{});
        }
        if (bias_gradient != nullptr) {
          store(bias_gradient + i, load(bias_gradient + i) + (choice == kCutOff ? Vec{} : given));
        }
      });
    });
  });
}

}  // namespace rtrain::kernels
