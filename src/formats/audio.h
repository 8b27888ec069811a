#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/path.h"

// WAV, Ogg Vorbis, FLAC and whatever else libsndfile decodes. Safe across threads.
namespace rtrain {

struct Audio {
  // Channels interleaved. Integer samples of b bits are divided by 2^(b-1).
  std::vector<float> samples;
  int64_t channels = 1;
  int64_t sample_rate = 0;
  // Why this may not be the whole recording, in words that follow its name. Empty if there is no such sign.
  std::string doubt{};

  int64_t frames() const { return std::ssize(samples) / channels; }
  double seconds() const { return double(frames()) / double(sample_rate); }
};

// A part of a recording, in seconds. It may reach beyond the end, but not start there.
struct AudioSegment {
  double start = 0;
  std::optional<double> length{};
};

// A damaged recording is an InputError that starts with `name`, or with the file.
Audio decode_audio(std::string_view bytes, std::string_view name, AudioSegment segment = {});
Audio read_audio(const Path& file, AudioSegment segment = {});
// In seconds, from the header alone, so only an estimate.
double read_audio_duration(const Path& file);

// Resamples one channel; only the ratio of the rates counts.
std::vector<float> resample(std::span<const float> samples, double from_rate, double to_rate);

}  // namespace rtrain
