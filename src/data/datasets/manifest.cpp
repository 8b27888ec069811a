#include <utility>

#include "base/json.h"
#include "base/located.h"
#include "base/log.h"
#include "base/text.h"
#include "data/audio_reader.h"
#include "data/datasets/classes.h"
#include "data/datasets/recordings.h"
#include "formats/text_file.h"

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

  Recording read(std::string_view line, const Path& folder, size_t origin) const {
    if (!trim(line).starts_with('{')) {
      throw InputError("each line of a manifest must be one JSON object, but this is `{}`", excerpt(line));
    }
    const Value entry = parse_json(line);
    const std::optional<std::string> name = find_text(entry, audio_key_);
    if (!name) {
      throw InputError("the entry has no '{}'; if the path stands under another key, set audio_key", audio_key_);
    }
    if (const Value* offset = entry.find("offset");
        offset != nullptr && offset->is_number() && offset->as_number() != 0) {
      throw InputError("the entry has an offset, but only whole files can be read; cut the recording");
    }
    const Path file = folder / *name;
    if (std::error_code unreadable; !is_regular_file(file, unreadable)) {
      throw InputError("there is no file {}", file);
    }
    const std::optional<double> seconds = find_duration(entry);
    return {tag_of(entry).value_or(*name),
            needs_text_ ? require_text(entry, text_key_) : find_text(entry, text_key_).value_or(""),
            seconds ? *seconds : read_audio_duration(file), file.string(), origin};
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
};

RecordingParts read_manifest_options(const Options& options) {
  const std::optional<Setting> targets = options.find("targets");
  return {.audio = read_audio_reader(options.child_or_empty("audio")),
          .targets = targets ? read_vocabulary(targets->options()) : nullptr};
}

}  // namespace

SourcePtr make_manifest(const Options& options, const OrderingOptions& ordering) {
  RecordingParts parts = read_manifest_options(options);
  parts.origins = read_files(options, "path");
  parts.decode = [](const Recording& recording) { return read_audio(recording.file); };
  const EntryReader reader(options, parts.targets != nullptr);
  for (size_t origin = 0; origin < parts.origins.size(); ++origin) {
    const LineFile lines(parts.origins[origin]);
    const Path folder = lines.path().parent_path();
    if (trim(lines.text()).empty()) {
      log::warning("{}: lists no recording", lines.path());
    }
    for (int64_t line = 0; line < lines.size(); ++line) {
      if (!trim(lines[line]).empty()) {
        parts.recordings.push_back(located([&] { return fmt::format("{}:{}", lines.path(), line + 1); },
                                           [&] { return reader.read(lines[line], folder, origin); }));
      }
    }
  }
  return make_ordered(make_recording_corpus(std::move(parts)), ordering);
}

std::optional<Schema> describe_manifest(const Options& options) { return read_manifest_options(options).schema(); }

}  // namespace rtrain::datasets
