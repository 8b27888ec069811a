#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/path.h"

// RASR's XML format for corpora.
namespace rtrain {

struct BlissSegment {
  // The names of the corpus, its subcorpora, the recording and the segment, with slashes between.
  std::string full_name;
  std::string recording;
  // As it is written; empty in a corpus of texts alone.
  std::string audio;
  double start = 0;
  // Nothing for the end of the recording.
  std::optional<double> end{};
  std::optional<int64_t> track{};
  // With single spaces between its words.
  std::optional<std::string> orth{};
  // The XML file that holds it.
  Path file;
};

// By the start of its content. False for anything but a regular file.
bool is_bliss_file(const Path& file);

// Follows <include>. An InputError, also one from `visit`, gets the file and line.
void scan_bliss(const Path& file, const std::function<void(const BlissSegment&)>& visit);

}  // namespace rtrain
