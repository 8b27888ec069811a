#pragma once

#include <cstdint>
#include <string>
#include <vector>

// The files that give words their times.
namespace rtrain {

struct TimedWord {
  std::string text;
  // In seconds.
  double start, end;
  double confidence = 1;
};

struct Transcript {
  std::string recording;
  // From 0.
  int64_t channel = 0;
  double seconds = 0;
  // Sorted by their starts.
  std::vector<TimedWord> words{};
};

// NIST's lines, with _ for white space in the recording's name.
std::string as_ctm(const Transcript& transcript);
// Subtitles of at most two lines, which end at pauses and sentences.
std::string as_srt(const Transcript& transcript);
std::string as_vtt(const Transcript& transcript);
// Praat's long text format, with one tier.
std::string as_textgrid(const Transcript& transcript);

}  // namespace rtrain
