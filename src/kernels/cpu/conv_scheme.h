#pragma once

#include <cstdint>
#include <vector>

#include "kernels/window.h"

// The feature axis of a 2-D convolution, as linear maps around matrix products. A frame is cut into tiles, and the
// inputs of a tile are combined into slots. The slots are shared out among parts; each part is one product over its
// slots, their channels and the filter's time axis. The parts' results are then combined into the tile's outputs.
namespace rtrain::kernels {

using Coefficients = std::vector<std::vector<float>>;

struct ConvScheme {
  // [slots, inputs of a tile]
  Coefficients input;
  // [slots, filter size]
  Coefficients filter;
  // [outputs of a tile, parts]
  Coefficients output;

  // The cheapest one for this window over `features` inputs.
  static ConvScheme choose(const Window& window, int64_t features, int64_t channels);

  int64_t slots() const { return std::ssize(input); }
  int64_t parts() const { return std::ssize(output[0]); }
  int64_t tile_outputs() const { return std::ssize(output); }
};

// A sparse linear map between runs of `width` floats, which are named by their offsets.
class RunMap {
 public:
  struct Term {
    int64_t from;
    int64_t to;
    float weight;
  };

  // Runs that no term names are left as they are.
  RunMap(std::vector<Term> terms, int64_t width);

  RunMap transposed() const;
  void apply(const float* from, float* to) const;

 private:
  // Ordered by `to`; `ends_` says where the terms of each run end.
  std::vector<Term> terms_;
  std::vector<int64_t> ends_;
  int64_t width_;
};

}  // namespace rtrain::kernels
