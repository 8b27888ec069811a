#include "graph/capture/buckets.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace rtrain {
namespace {

// Every layer pays for more rows, but only attention for more or longer sequences.
constexpr uint64_t kRowCountsPerOctave = 8;
constexpr uint64_t kOtherSizesPerOctave = 4;
// Matrix and attention kernels work in tiles of at least this size.
constexpr uint64_t kTile = 16;

int64_t round_up(int64_t size, uint64_t sizes_per_octave, uint64_t least_step) {
  const auto step = int64_t(std::max(std::bit_floor(uint64_t(size)) / sizes_per_octave, least_step));
  return (size + step - 1) / step * step;
}

int64_t sum_of(const Lengths& lengths) { return std::accumulate(lengths.begin(), lengths.end(), int64_t{0}); }

}  // namespace

std::optional<Bucket> Bucket::around(const std::vector<Lengths>& axes) {
  const int64_t real = std::ssize(axes.at(0));
  const auto unsuited = [&](const Lengths& axis) { return std::ssize(axis) != real || std::ranges::min(axis) == 0; };
  if (real == 0 || std::ranges::any_of(axes, unsuited)) {
    return std::nullopt;
  }
  Bucket bucket{real, std::vector<Axis>(axes.size())};
  for (bool fillers_suffice = false; !fillers_suffice;) {
    bucket.sequences = round_up(bucket.sequences + 1, kOtherSizesPerOctave, 1);
    const int64_t fillers = bucket.sequences - real;
    fillers_suffice = true;
    for (size_t i = 0; i < axes.size(); ++i) {
      const int64_t rows = sum_of(axes[i]);
      bucket.axes[i] = {round_up(rows + fillers, kRowCountsPerOctave, kTile),
                        round_up(std::ranges::max(axes[i]), kOtherSizesPerOctave, kTile)};
      fillers_suffice = fillers_suffice && bucket.axes[i].rows - rows <= fillers * bucket.axes[i].longest;
    }
  }
  return bucket;
}

Lengths Bucket::filled(size_t axis, Lengths lengths) const {
  int64_t spare_rows = axes.at(axis).rows - sum_of(lengths);
  for (int64_t fillers = sequences - std::ssize(lengths); fillers > 0; --fillers) {
    lengths.push_back(spare_rows / fillers);
    spare_rows -= lengths.back();
  }
  return lengths;
}

}  // namespace rtrain
