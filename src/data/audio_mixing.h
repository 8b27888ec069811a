#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "base/path.h"
#include "base/rng.h"

namespace rtrain {

class Options;

// The audio options `reverb` and `noise`, which mix in other recordings. Safe across threads.
class AudioMixing {
 public:
  explicit AudioMixing(const Options& audio);

  // First the room, then the noise. The length stays.
  void apply(std::vector<float>& samples, int64_t rate, Rng& rng) const;

 private:
  // A folder, or a text file with a path on each line. It is read on first use, since only training needs it.
  class Recordings {
   public:
    explicit Recordings(const Options& options);
    // Nothing with the probability that none is used.
    std::optional<Path> draw(Rng& rng) const;

   private:
    Path list_;
    double probability_;
    mutable std::mutex mutex_;
    mutable std::vector<Path> files_;
  };

  std::optional<Recordings> rooms_, noises_;
  // In decibels.
  double lowest_snr_ = 5, highest_snr_ = 20;
};

}  // namespace rtrain
