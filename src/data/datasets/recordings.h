#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/value.h"
#include "data/provenance.h"
#include "formats/audio.h"

// What the datasets of recordings with texts share.
namespace rtrain::datasets {

struct Recording {
  std::string tag;
  std::string text;
  double seconds = 0;
  // The audio file, and which of the dataset's zips or manifests lists it.
  std::string file;
  size_t origin = 0;
  bool states_seconds = true;
  // If this is stated, the recording is the segment of the file from here on.
  std::optional<double> offset{};
  // Of a file of its own, when the dataset was opened.
  FileVersion version{};
  std::optional<int64_t> channel{};
  // The name of the whole recording, if it is a segment.
  std::string whole{};

  std::optional<Placement> placement() const;
};

// The entries of an index or manifest. A value of the wrong kind is an InputError; the caller adds the place.
std::optional<std::string> find_text(const Value& entry, const std::string& key);
std::string require_text(const Value& entry, const std::string& key);
// A number, or a text that is one.
std::optional<double> find_seconds(const Value& entry, const std::string& key);
std::optional<int64_t> find_channel(const Value& entry);
// For an entry without a tag of its own.
std::string default_tag(const std::string& file, std::optional<double> offset);

struct RecordingParts {
  // The options `audio` and `targets`.
  static RecordingParts read(const Options& options);

  // Either may be null.
  std::shared_ptr<const AudioReader> audio{};
  VocabularyPtr targets{};
  // The zips or manifests.
  std::vector<Path> origins{};
  std::vector<Recording> recordings{};
  std::function<Audio(const Recording&, AudioSegment)> decode{};
  // In place of `decode` and of the entries' seconds, for recordings that have no name.
  std::function<Audio(int64_t index)> decode_by_index{};
  std::function<double(int64_t index)> seconds_by_index{};
  // Without the recordings' entries, which the corpus adds.
  Provenance provenance{};

  // Has the keys data, classes, orth and raw, and depends only on `audio` and `targets`.
  Schema schema() const;
};

CorpusPtr make_recording_corpus(RecordingParts parts);

}  // namespace rtrain::datasets
