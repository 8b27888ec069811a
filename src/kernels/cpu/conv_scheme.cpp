#include "kernels/cpu/conv_scheme.h"

#include <algorithm>
#include <span>

#include "kernels/cpu/wide_vectors.h"

namespace rtrain::kernels {
namespace {

// One output a tile, and one slot for each tap of the filter.
ConvScheme direct_scheme(const Window& window) {
  ConvScheme scheme{.input = Coefficients(window.size, std::vector<float>(window.reach() + 1)),
                    .filter = Coefficients(window.size, std::vector<float>(window.size)),
                    .output = {{1}}};
  for (int64_t tap = 0; tap < window.size; ++tap) {
    scheme.input[tap][tap * window.dilation] = 1;
    scheme.filter[tap][tap] = 1;
  }
  return scheme;
}

// Winograd's F(4, 3): four outputs of three taps from six products in place of twelve, by interpolation at 0, 1, -1,
// 2, -2 and infinity (Lavin and Gray, 2016).
ConvScheme winograd_scheme() {
  return {.input = {{4, 0, -5, 0, 1, 0},
                    {0, -4, -4, 1, 1, 0},
                    {0, 4, -4, -1, 1, 0},
                    {0, -2, -1, 2, 1, 0},
                    {0, 2, -1, -2, 1, 0},
                    {0, 4, 0, -5, 0, 1}},
          .filter = {{1.0F / 4, 0, 0},
                     {-1.0F / 6, -1.0F / 6, -1.0F / 6},
                     {-1.0F / 6, 1.0F / 6, -1.0F / 6},
                     {1.0F / 24, 1.0F / 12, 1.0F / 6},
                     {1.0F / 24, -1.0F / 12, 1.0F / 6},
                     {0, 0, 1}},
          .output = {{1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}}};
}

template <int Vectors, typename Lanes>
RTRAIN_INLINE void combine_vectors(std::span<const RunMap::Term> terms, const float* from, float* to, Lanes lanes) {
  typename Lanes::Vector sums[Vectors] = {};
  for (const RunMap::Term& term : terms) {
#pragma GCC unroll 4
    for (int i = 0; i < Vectors; ++i) {
      sums[i] += term.weight * load(from + term.from + i * lanes, lanes);
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < Vectors; ++i) {
    store(to + i * lanes, sums[i]);
  }
}

template <typename Lanes>
RTRAIN_INLINE void combine_run(std::span<const RunMap::Term> terms, const float* from, float* to, int64_t width,
                               Lanes lanes) {
  int64_t i = 0;
  for (; i + 4 * lanes <= width; i += 4 * lanes) {
    combine_vectors<4>(terms, from + i, to + i, lanes);
  }
  for (; i + 2 * lanes <= width; i += 2 * lanes) {
    combine_vectors<2>(terms, from + i, to + i, lanes);
  }
  for (; i + kLanes <= width; i += kLanes) {
    combine_vectors<1>(terms, from + i, to + i, Whole{});
  }
  for (; i < width; ++i) {
    float sum = 0;
    for (const RunMap::Term& term : terms) {
      sum += term.weight * from[term.from + i];
    }
    to[i] = sum;
  }
}

}  // namespace

ConvScheme ConvScheme::choose(const Window& window, int64_t features, int64_t channels) {
  // With few channels the maps would cost more than the products save.
  constexpr int64_t kLeastChannels = 16;
  const bool three_adjacent_taps = window.size == 3 && window.stride == 1 && window.dilation == 1;
  const bool pays = channels >= kLeastChannels && window.outputs(features) >= 3;
  return three_adjacent_taps && pays ? winograd_scheme() : direct_scheme(window);
}

RunMap::RunMap(std::vector<Term> terms, int64_t width) : terms_(std::move(terms)), width_(width) {
  std::erase_if(terms_, [](const Term& term) { return term.weight == 0; });
  std::ranges::stable_sort(terms_, {}, &Term::to);
  for (int64_t end = 1; end <= std::ssize(terms_); ++end) {
    if (end == std::ssize(terms_) || terms_[end].to != terms_[end - 1].to) {
      ends_.push_back(end);
    }
  }
}

RunMap RunMap::transposed() const {
  std::vector<Term> terms = terms_;
  for (Term& term : terms) {
    std::swap(term.from, term.to);
  }
  return {std::move(terms), width_};
}

void RunMap::apply(const float* from, float* to) const {
  with_widest_vectors([from, to, this](auto lanes) {
    const Term* const terms = terms_.data();
    const int64_t width = width_;
    // An image of one channel is only gathered, which needs none of the loops below.
    if (width == 1 && terms_.size() == ends_.size()) {
      for (const Term& term : terms_) {
        to[term.to] = term.weight * from[term.from];
      }
      return;
    }
    int64_t begin = 0;
    for (const int64_t end : ends_) {
      combine_run({terms + begin, terms + end}, from, to + terms[begin].to, width, lanes);
      begin = end;
    }
  });
}

}  // namespace rtrain::kernels
