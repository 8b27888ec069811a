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
  // Channels count from 0. One that is not there is an InputError; the caller adds the file.
  void keep_channel(int64_t channel);
};

// A part of a recording, in seconds. It may reach beyond the end, but not start there.
struct AudioSegment {
  double start = 0;
  std::optional<double> length{};
};

// A damaged recording is an InputError that starts with `name`, or with the file.
Audio decode_audio(std::string_view bytes, std::string_view name, AudioSegment segment = {});
Audio read_audio(const Path& file, AudioSegment segment = {});
// In seconds, from the header if that has it, so a file that is cut off has fewer.
double read_audio_duration(const Path& file);
double audio_duration(std::string_view bytes, std::string_view name);

// Whether the name ends as those of recordings do.
bool has_audio_ending(const Path& file);

// Resamples one channel; only the ratio of the rates counts.
std::vector<float> resample(std::span<const float> samples, double from_rate, double to_rate);

}  // namespace rtrain
