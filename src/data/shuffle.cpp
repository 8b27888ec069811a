#include "data/shuffle.h"

#include <algorithm>
#include <array>
#include <bit>

namespace rtrain {
namespace {

// A seed sequence that gives MT19937 the state of Matsumoto and Nishimura's init_by_array, for a key of one word.
struct OneWordKey {
  using result_type = uint32_t;

  template <typename Iterator>
  void generate(Iterator out, Iterator /*end*/) const {
    constexpr uint32_t kWords = std::mt19937::state_size;
    std::array<uint32_t, kWords> state{19650218};
    const auto folded_before = [&](uint32_t i) { return state[i - 1] ^ (state[i - 1] >> 30); };
    for (uint32_t i = 1; i < kWords; ++i) {
      state[i] = 1812433253 * folded_before(i) + i;
    }
    uint32_t i = 1;
    for (uint32_t round = 0; round < 2 * kWords - 1; ++round) {
      state[i] = round < kWords ? (state[i] ^ (folded_before(i) * 1664525)) + key
                                : (state[i] ^ (folded_before(i) * 1566083941)) - i;
      if (++i == kWords) {
        state[0] = state.back();
        i = 1;
      }
    }
    state[0] = 0x80000000;
    std::ranges::copy(state, out);
  }

  uint32_t key;
};

// `draw(i)` proposes a partner for position i, and is asked again while that is above i.
template <typename Item, typename Draw>
void shuffle_with(std::span<Item> items, const Draw& draw) {
  for (size_t count = items.size(); count > 1; --count) {
    const size_t last = count - 1;
    size_t partner = draw(last);
    while (partner > last) {
      partner = draw(last);
    }
    std::swap(items[last], items[partner]);
  }
}

auto numpy_draw(std::mt19937& generator) {
  return [&generator](size_t last) { return generator() & (std::bit_ceil(last + 1) - 1); };
}

}  // namespace

void numpy_shuffle(std::span<int64_t> items, std::mt19937& generator) { shuffle_with(items, numpy_draw(generator)); }
void numpy_shuffle(std::span<uint32_t> items, std::mt19937& generator) { shuffle_with(items, numpy_draw(generator)); }

void python_shuffle(std::span<int64_t> items, uint32_t seed) {
  OneWordKey key{seed};
  std::mt19937 generator(key);
  shuffle_with(items, [&](size_t last) { return generator() >> (32 - std::bit_width(last + 1)); });
}

}  // namespace rtrain
