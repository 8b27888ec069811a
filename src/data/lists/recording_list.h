#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "data/datasets/recordings.h"

// Corpora that list audio files with their texts. Each format has a file in this folder.
namespace rtrain::datasets {

// What one line of such a list says.
struct ListEntry {
  // As it is written.
  std::string file;
  std::optional<std::string> tag{}, text{};
  // With an offset, it is a segment of the file.
  std::optional<double> offset{}, seconds{};
  std::optional<int64_t> channel{};
  // For time marks. By default a segment's recording is named after its file.
  std::optional<std::string> recording{};
};

class RecordingList {
 public:
  // Relative paths start at `audio_folder`, or else at one of the folders that `add` is given.
  RecordingList(RecordingParts parts, std::optional<Path> audio_folder);

  // The next entries are from this file or folder.
  void start(const Path& origin);
  // Checks that the file exists, and that a segment lies within it. The caller puts file and line before an InputError.
  void add(const ListEntry& entry, const std::vector<Path>& folders);
  // `text_name` says what the format calls a text.
  RecordingParts finish(const std::string& where, std::string_view text_name);

  bool needs_texts() const { return parts_.targets != nullptr; }
  int64_t size() const { return std::ssize(parts_.recordings); }
  int64_t num_texts() const { return num_texts_; }

 private:
  Path find_file(const std::string& name, const std::vector<Path>& folders) const;
  void check_segment(const Path& file, const ListEntry& entry);
  double seconds_of(const Path& file);

  RecordingParts parts_;
  std::optional<Path> audio_folder_;
  int64_t num_texts_ = 0;
  // Of the files that have segments.
  std::map<Path, double> seconds_;
};

// The keys or columns of a manifest. Where one is not set, each usual name is tried.
struct ManifestKeys {
  std::optional<std::string> audio{}, text{}, tag{};
};

// Lines of JSON, a table with a header, or a folder of recordings with their transcripts. Says whether any has a tag.
bool read_manifest(const Path& path, const ManifestKeys& keys, RecordingList& list);
void read_recording_folder(const Path& folder, RecordingList& list);
void read_kaldi_folder(const Path& folder, RecordingList& list);
void read_lhotse_cuts(const Path& file, bool by_supervision, RecordingList& list);
void read_bliss_corpus(const Path& file, RecordingList& list);

// In it and below, by their names' endings, and sorted.
std::vector<Path> find_recordings(const Path& folder);
// Calls visit(line, number) for the lines that are not empty, and puts file and line before its InputError.
void for_each_line(const Path& file, const std::function<void(std::string_view line, int64_t number)>& visit);

}  // namespace rtrain::datasets
