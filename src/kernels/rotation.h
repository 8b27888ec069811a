#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "kernels/head_rows.h"
#include "kernels/host_device.h"

namespace rtrain::kernels {

// Rotary positions (Su et al., 2021): the first 2 * pairs features of a head are turned in pairs.
struct Rotation {
  // A row for each position, with the sine of each pair's angle and then the cosines. Null for no rotation.
  const float* table = nullptr;
  int64_t pairs = 0;
  // Pair i is the features 2i and 2i + 1. Otherwise it is i and pairs + i.
  bool interleaved = true;

  RTRAIN_HOST_DEVICE explicit operator bool() const { return table != nullptr; }
};

// Copies heads from one layout and type to another, and turns them on the way. One task moves q, k and v.
struct RotationTask {
  static constexpr std::string_view kName = "rotation";

  struct Part {
    HeadRows from{};
    HeadRows to{};
    int64_t rows = 0;
    int64_t heads = 0;
    bool turns = false;
  };

  Rotation rotation{};
  int64_t head_dim = 0;
  // One for each row that is turned.
  const int64_t* positions = nullptr;
  // -1 turns the other way, which is the backward pass.
  float direction = 1;
  // Those that are not needed have no rows. The others are read in one type.
  std::array<Part, 3> parts{};
};

}  // namespace rtrain::kernels
