#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/array.h"

// A captured graph serves one set of tensor sizes, so batches are filled up with made-up sequences to one of a few.
namespace rtrain {

// The sizes of a filled-up batch, which may have several time axes with the same sequences.
struct Bucket {
  struct Axis {
    int64_t rows = 0;
    // No sequence is longer.
    int64_t longest = 0;

    auto operator<=>(const Axis&) const = default;
  };

  int64_t sequences = 0;
  std::vector<Axis> axes;

  auto operator<=>(const Bucket&) const = default;

  // Depends on these lengths alone, so a resumed run computes the same. Nothing if there is no sequence, an empty one,
  // or axes with different numbers of sequences.
  static std::optional<Bucket> around(const std::vector<Lengths>& axes);

  // The lengths of one of those axes, followed by fillers of at least one frame.
  Lengths filled(size_t axis, Lengths lengths) const;
};

}  // namespace rtrain
