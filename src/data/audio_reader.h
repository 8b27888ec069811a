#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/array.h"
#include "base/rng.h"
#include "base/value.h"
#include "formats/audio.h"

namespace rtrain {

class AudioMixing;
class Options;

// The `audio` options of a dataset: how a recording becomes float32 [samples, 1]. Immutable.
class AudioReader {
 public:
  explicit AudioReader(const Options& options);

  // That of all results; without one, each recording keeps its own.
  std::optional<int64_t> sample_rate() const { return sample_rate_; }
  bool changes_speed() const { return speeds_ != std::vector{1.0}; }

  // For a dataset's own recordings; speed perturbation, reverb and noise draw from `rng`.
  Array prepare(Audio audio, Rng& rng) const;
  // For any recording that a user brings: mixed down, brought to `rate`, and never perturbed.
  Array prepare_input(Audio audio, int64_t rate) const;
  // Whether `prepare_input` gives the same samples with both.
  bool converts_like(const AudioReader& other) const;
  // The `audio` options that this depends on.
  Value conversion() const;

 private:
  void read_speeds(const Options& options);
  double draw_speed(Rng& rng) const;
  // Nothing is mixed in without `rng`.
  Array convert(Audio audio, double speed, int64_t rate, Rng* rng) const;

  std::optional<int64_t> sample_rate_;
  bool resample_;
  bool downmix_;
  // Of recordings that have several.
  std::optional<int64_t> channel_;
  double preemphasis_;
  bool peak_normalization_;
  // The factors to choose from, or the two ends of a range.
  std::vector<double> speeds_{1.0};
  bool speeds_are_range_ = false;
  std::shared_ptr<const AudioMixing> mixing_;
};

}  // namespace rtrain
