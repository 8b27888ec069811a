#include <algorithm>
#include <utility>

#include "base/input_files.h"
#include "base/json.h"
#include "base/located.h"
#include "base/notice.h"
#include "base/text.h"
#include "data/audio_reader.h"
#include "data/datasets/classes.h"
#include "data/datasets/recordings.h"
#include "data/recurring_warning.h"
#include "formats/line_scanner.h"

namespace rtrain::datasets {
namespace {

// Reads the lines of a manifest, each a JSON object.
class EntryReader {
 public:
  EntryReader(const Options& options, bool needs_text)
      : audio_key_(options.get("audio_key", "audio")),
        text_key_(options.get("text_key", "text")),
        tag_key_(options.get("tag_key", "id")),
        needs_text_(needs_text) {}

  Recording read(std::string_view line, const Path& folder, size_t origin) {
    if (!trim(line).starts_with('{')) {
      throw InputError("each line of a manifest must be one JSON object, but this is `{}`", excerpt(line));
    }
    const Value entry = parse_json(line);
    const std::optional<std::string> name = find_text(entry, audio_key_);
    if (!name) {
      throw InputError("the entry has no '{}'; if the path stands under another key, set audio_key", audio_key_);
    }
    const Path file = folder / *name;
    if (std::error_code unreadable; !exists(file, unreadable)) {
      throw InputError("there is no file {}", file);
    }
    note_input_file(file);
    const FileVersion version = FileVersion::of(file);
    const std::optional<double> offset = find_seconds(entry, "offset");
    const std::optional<double> seconds = find_seconds(entry, "duration");
    const std::optional<std::string> tag = tag_of(entry);
    const std::optional<std::string> text = needs_text_ ? require_text(entry, text_key_) : find_text(entry, text_key_);
    ++entries_;
    with_tag_ += tag ? 1 : 0;
    with_text_ += text ? 1 : 0;
    return {.tag = tag.value_or(default_tag(*name, offset)),
            .text = text.value_or(""),
            .seconds = seconds ? *seconds : std::max(read_audio_duration(file) - offset.value_or(0), 0.0),
            .file = file.string(),
            .origin = origin,
            .states_seconds = seconds.has_value(),
            .offset = offset,
            .version = version};
  }

  void warn_of_missing_keys(const Options& options) const {
    for (const auto& [option, count] : {std::pair{"tag_key", with_tag_}, {"text_key", with_text_}}) {
      if (entries_ > 0 && count == 0 && options.find(option)) {
        warn_once("no_effect", "{}: no entry has this key", options.where(option));
      }
    }
    if (with_text_ > 0 && with_text_ < entries_) {
      warn_once("missing_text", "{}: {} of the {} entries have no '{}', which counts as an empty text",
                options.where("path"), entries_ - with_text_, entries_, text_key_);
    }
  }

 private:
  std::optional<std::string> tag_of(const Value& entry) const {
    const Value* tag = entry.find(tag_key_);
    return tag != nullptr && tag->is_int() ? std::to_string(tag->as_int()) : find_text(entry, tag_key_);
  }

  std::string audio_key_;
  std::string text_key_;
  std::string tag_key_;
  bool needs_text_;
  int64_t entries_ = 0;
  int64_t with_tag_ = 0;
  int64_t with_text_ = 0;
};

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

RecordingParts read_manifest_options(const Options& options) {
  const std::optional<Setting> targets = options.find("targets");
  return {.audio = read_audio_reader(options.child_or_empty("audio")),
          .targets = targets ? read_vocabulary(*targets) : nullptr};
}

}  // namespace

SourcePtr make_manifest(const Options& options, const OrderingOptions& ordering) {
  RecordingParts parts = read_manifest_options(options);
  parts.origins = read_files(options, "path");
  parts.decode = read_listed_file;
  EntryReader reader(options, parts.targets != nullptr);
  for (size_t origin = 0; origin < parts.origins.size(); ++origin) {
    const Path& manifest = parts.origins[origin];
    const size_t before = parts.recordings.size();
    parts.provenance.add_file(0, FileStamp::of(manifest));
    int64_t number = 0;
    scan_lines(manifest, [&](std::string_view line, int64_t /*offset*/) {
      ++number;
      if (!trim(line).empty()) {
        parts.recordings.push_back(
            located([&] { return fmt::format("{}:{}", manifest, number); },
                    [&] { return reader.read(without_line_end(line), manifest.parent_path(), origin); }));
      }
    });
    if (parts.recordings.size() == before) {
      warn_once("missing_text", "{}: lists no recording", manifest);
    }
  }
  reader.warn_of_missing_keys(options);
  return make_ordered(make_recording_corpus(std::move(parts)), ordering);
}

std::optional<Schema> describe_manifest(const Options& options) {
  Schema schema = read_manifest_options(options).schema();
  reject_unknown_keys(options, {"path", "audio_key", "text_key", "tag_key"});
  return schema;
}

}  // namespace rtrain::datasets
