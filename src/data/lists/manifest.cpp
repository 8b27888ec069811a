#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "base/letters.h"
#include "base/located.h"
#include "base/text.h"
#include "data/lists/recording_list.h"
#include "formats/tables.h"

namespace rtrain::datasets {
namespace {

// The one that the config names, or the first of the usual ones that the entry has.
std::string key_in(const Value& entry, const std::optional<std::string>& named,
                   std::initializer_list<const char*> usual) {
  const auto* const found = std::ranges::find_if(usual, [&](const char* key) { return entry.find(key) != nullptr; });
  return named.value_or(found != usual.end() ? *found : *usual.begin());
}

ListEntry read_manifest_entry(const Value& entry, const ManifestKeys& keys, bool needs_text) {
  const std::string audio_key = key_in(entry, keys.audio, {"audio", "audio_filepath", "path", "file_name", "wav"});
  const std::string text_key = key_in(entry, keys.text, {"text", "sentence", "transcription", "transcript"});
  const std::string tag_key = keys.tag.value_or("id");
  const std::optional<std::string> file = find_text(entry, audio_key);
  if (!file) {
    throw InputError("the entry has no '{}'; if the path stands under another key, set audio_key", audio_key);
  }
  const Value* tag = entry.find(tag_key);
  return {.file = *file,
          .tag = tag != nullptr && tag->is_int() ? std::to_string(tag->as_int()) : find_text(entry, tag_key),
          .text = needs_text ? require_text(entry, text_key) : find_text(entry, text_key),
          .offset = find_seconds(entry, "offset"),
          .seconds = find_seconds(entry, "duration"),
          .channel = find_channel(entry)};
}

void for_each_row(const Path& file, const ManifestKeys& keys, const std::function<void(const Value& entry)>& visit) {
  std::vector<std::string> header;
  scan_rows(file, [&](const std::vector<std::string>& fields, int64_t line) {
    if (std::ranges::all_of(fields, [](const std::string& field) { return trim(field).empty(); })) {
      return;
    }
    if (header.empty()) {
      for (const std::string& written : fields) {
        const std::string name(trim(written));
        // Spreadsheets often have capitals in the usual names.
        const bool is_named = name == keys.audio || name == keys.text || name == keys.tag;
        header.push_back(is_named ? name : to_lower_case(name));
      }
      if (header.size() == 1 && header[0].find_first_of(";,\t") != std::string::npos) {
        throw InputError("{}:{}: a .csv file needs commas between its columns, and a .tsv file tabs", file, line);
      }
      return;
    }
    Value::Dict entry;
    for (size_t i = 0; i < fields.size(); ++i) {
      const bool is_optional = header[i] == "offset" || header[i] == "duration" || header[i] == "channel";
      const std::string field(trim(fields[i]));
      entry.emplace_back(header[i], is_optional && field.empty() ? Value() : Value(field));
    }
    located([&] { return fmt::format("{}:{}", file, line); }, [&] { visit(entry); });
  });
}

}  // namespace

bool read_manifest(const Path& path, const ManifestKeys& keys, RecordingList& list) {
  if (std::error_code unreadable; is_directory(path, unreadable)) {
    read_recording_folder(path, list);
    return false;
  }
  list.start(path);
  // Common Voice keeps its recordings in clips.
  const std::vector<Path> folders{path.parent_path(), path.parent_path() / "clips"};
  bool has_tags = false;
  const auto add = [&](const Value& written) {
    const ListEntry entry = read_manifest_entry(written, keys, list.needs_texts());
    has_tags = has_tags || entry.tag;
    list.add(entry, folders);
  };
  if (const std::string ending = ending_of(path); ending == ".csv" || ending == ".tsv") {
    for_each_row(path, keys, add);
    return has_tags;
  }
  for_each_line(path, [&](std::string_view line, int64_t /*number*/) {
    if (!trim(line).starts_with('{')) {
      throw InputError("each line of a manifest must be one JSON object, but this is `{}`", excerpt(line));
    }
    add(parse_json(line));
  });
  return has_tags;
}

}  // namespace rtrain::datasets
