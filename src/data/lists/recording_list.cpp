#include "data/lists/recording_list.h"

#include <algorithm>
#include <utility>

#include "base/input_files.h"
#include "base/located.h"
#include "base/notice.h"
#include "base/text.h"
#include "data/recurring_warning.h"
#include "formats/line_scanner.h"

namespace rtrain::datasets {
namespace {

// Kaldi allows as much, since many corpora round the end of their last segment up.
constexpr double kMostSecondsBeyondEnd = 0.5;

Audio read_listed_file(const Recording& recording, AudioSegment segment) {
  const FileVersion now = FileVersion::of(recording.file);
  if (now.size != recording.version.size) {
    fail_as_changed(recording.file);
  }
  if (now.modified_ns != recording.version.modified_ns) {
    warn_first_time(
        "data_changed", "recordings",
        fmt::format("{}: was touched or written to since the run started; its size is as before", recording.file));
  }
  return read_audio(recording.file, segment);
}

}  // namespace

RecordingList::RecordingList(RecordingParts parts, std::optional<Path> audio_folder)
    : parts_(std::move(parts)), audio_folder_(std::move(audio_folder)) {
  parts_.decode = read_listed_file;
}

void RecordingList::start(const Path& origin) {
  parts_.origins.push_back(origin);
  if (std::error_code unreadable; !is_directory(origin, unreadable)) {
    parts_.provenance.add_file(0, FileStamp::of(origin));
  }
}

void RecordingList::add(const ListEntry& entry, const std::vector<Path>& folders) {
  const Path file = find_file(entry.file, audio_folder_ ? std::vector{*audio_folder_} : folders);
  note_input_file(file);
  const FileVersion version = FileVersion::of(file);
  if (entry.offset) {
    check_segment(file, entry);
  }
  const double seconds = entry.seconds  ? *entry.seconds
                         : entry.offset ? std::max(seconds_of(file) - *entry.offset, 0.0)
                                        : read_audio_duration(file);
  num_texts_ += entry.text ? 1 : 0;
  parts_.recordings.push_back({.tag = entry.tag.value_or(default_tag(entry.file, entry.offset)),
                               .text = entry.text.value_or(""),
                               .seconds = seconds,
                               .file = file.string(),
                               .origin = parts_.origins.size() - 1,
                               .states_seconds = entry.seconds.has_value(),
                               .offset = entry.offset,
                               .version = version,
                               .channel = entry.channel,
                               .whole = entry.recording.value_or(entry.offset ? entry.file : "")});
}

RecordingParts RecordingList::finish(const std::string& where, std::string_view text_name) {
  std::vector<bool> is_used(parts_.origins.size());
  for (const Recording& recording : parts_.recordings) {
    is_used[recording.origin] = true;
  }
  for (size_t origin = 0; origin < is_used.size(); ++origin) {
    if (!is_used[origin]) {
      warn_once("missing_text", "{}: lists no recording", parts_.origins[origin]);
    }
  }
  if (num_texts_ > 0 && num_texts_ < size()) {
    warn_once("missing_text", "{}: {} of the {} entries have no {}, which counts as an empty text", where,
              size() - num_texts_, size(), text_name);
  }
  return std::move(parts_);
}

Path RecordingList::find_file(const std::string& name, const std::vector<Path>& folders) const {
  for (const Path& folder : folders) {
    if (std::error_code unreadable; exists(folder / name, unreadable)) {
      return folder / name;
    }
  }
  throw InputError("there is no file {}{}", folders.front() / name,
                   audio_folder_ || Path(name).is_absolute() ? "" : "; audio_folder says where relative paths start");
}

double RecordingList::seconds_of(const Path& file) {
  const auto found = seconds_.find(file);
  return found != seconds_.end() ? found->second : seconds_[file] = read_audio_duration(file);
}

void RecordingList::check_segment(const Path& file, const ListEntry& entry) {
  const double start = *entry.offset, end = start + entry.seconds.value_or(0);
  if (end > seconds_of(file) + kMostSecondsBeyondEnd || (start > 0 && start >= seconds_of(file))) {
    throw InputError("the segment from {} s{} lies beyond the end of {}, which has {:.3f} s", start,
                     entry.seconds ? fmt::format(" to {:.3f} s", end) : " on", file, seconds_of(file));
  }
}

std::vector<Path> find_recordings(const Path& folder) {
  std::vector<Path> files;
  std::error_code problem;
  std::filesystem::recursive_directory_iterator next(
      folder, std::filesystem::directory_options::follow_directory_symlink, problem);
  for (; !problem && next != end(next); next.increment(problem)) {
    // Hidden files include the ._NAME.wav that macOS leaves behind.
    if (next->path().filename().native().starts_with('.')) {
      next.disable_recursion_pending();
    } else if (has_audio_ending(next->path())) {
      files.push_back(next->path());
    }
  }
  if (problem) {
    throw InputError("{}: {}", folder, problem.message());
  }
  if (files.empty()) {
    throw InputError("{}: the folder holds no WAV, FLAC, Ogg, Opus, MP3, SPHERE or AIFF file", folder);
  }
  std::ranges::sort(files);
  return files;
}

void for_each_line(const Path& file, const std::function<void(std::string_view line, int64_t number)>& visit) {
  int64_t number = 0;
  scan_lines(file, [&](std::string_view line, int64_t /*offset*/) {
    ++number;
    if (!trim(line).empty()) {
      located([&] { return fmt::format("{}:{}", file, number); }, [&] { visit(without_line_end(line), number); });
    }
  });
}

}  // namespace rtrain::datasets
