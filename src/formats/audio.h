#pragma once

#include <cstdint>
#include <span>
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
};

// A damaged recording is an InputError that starts with `name`, or with the file.
Audio decode_audio(std::string_view bytes, std::string_view name);
Audio read_audio(const Path& file);
// In seconds, from the header alone.
double read_audio_duration(const Path& file);

// Resamples one channel; only the ratio of the rates counts.
std::vector<float> resample(std::span<const float> samples, double from_rate, double to_rate);

}  // namespace rtrain
