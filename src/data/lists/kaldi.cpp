#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/located.h"
#include "base/text.h"
#include "data/lists/recording_list.h"

namespace rtrain::datasets {
namespace {

// A file in which each line starts with a name.
class KaldiTable {
 public:
  struct Row {
    std::string name, rest;
    int64_t line;
    bool is_used = false;
  };

  KaldiTable(const Path& file, bool is_needed) : file_(file) {
    std::error_code unreadable;
    is_there_ = is_needed || exists(file, unreadable);
    if (!is_there_) {
      return;
    }
    for_each_line(file, [&](std::string_view line, int64_t number) {
      const std::string_view name = split_words(line).front();
      if (const auto [entry, is_new] = places_.emplace(name, rows_.size()); !is_new) {
        throw InputError("'{}' already stands in line {}", excerpt(name), rows_[entry->second].line);
      }
      rows_.push_back({std::string(name), std::string(trim(std::string_view(name.end(), line.end()))), number});
    });
  }

  const Path& file() const { return file_; }
  bool is_there() const { return is_there_; }
  const std::vector<Row>& rows() const { return rows_; }
  std::string where(const Row& row) const { return fmt::format("{}:{}", file_, row.line); }

  const Row* use(const std::string& name) {
    const auto found = places_.find(name);
    if (found == places_.end()) {
      return nullptr;
    }
    rows_[found->second].is_used = true;
    return &rows_[found->second];
  }

 private:
  Path file_;
  bool is_there_;
  std::vector<Row> rows_;
  std::map<std::string, size_t> places_;
};

double read_kaldi_number(std::string_view text) {
  double number = 0;
  if (std::from_chars(text.begin(), text.end(), number).ptr != text.end() || !(std::abs(number) < 1e9)) {
    throw InputError("expected a number, found '{}'", excerpt(text));
  }
  return number;
}

// From RECORDING START END and perhaps CHANNEL. An end of -1 is that of the recording.
ListEntry read_kaldi_segment(std::string_view text, KaldiTable& recordings) {
  const std::vector<std::string_view> fields = split_words(text);
  if (fields.size() != 3 && fields.size() != 4) {
    throw InputError("expected a segment's name, its recording, its start and its end");
  }
  const KaldiTable::Row* recording = recordings.use(std::string(fields[0]));
  if (recording == nullptr) {
    throw InputError("the recording '{}' is not in {}", excerpt(fields[0]), recordings.file());
  }
  const double start = read_kaldi_number(fields[1]), end = read_kaldi_number(fields[2]);
  if (start < 0 || (end <= start && end != -1)) {
    throw InputError("a segment cannot run from {} s to {} s", start, end);
  }
  return {.file = recording->rest,
          .offset = start,
          .seconds = end == -1 ? std::nullopt : std::optional(end - start),
          .channel = fields.size() == 4 ? find_channel(Value::Dict{{"channel", fields[3]}}) : std::nullopt,
          .recording = recording->name};
}

}  // namespace

void read_kaldi_folder(const Path& folder, RecordingList& list) {
  KaldiTable recordings(folder / "wav.scp", true);
  for (const KaldiTable::Row& row : recordings.rows()) {
    if (row.rest.ends_with('|') || row.rest.empty()) {
      throw InputError("{}: {}; convert the recordings to WAV or FLAC files, and list those", recordings.where(row),
                       row.rest.empty() ? "the line names no file" : "this is a command, and commands are never run");
    }
  }
  KaldiTable texts(folder / "text", list.needs_texts());
  const KaldiTable segments(folder / "segments", false);
  const KaldiTable& utterances = segments.is_there() ? segments : recordings;
  list.start(utterances.file());
  // Kaldi's paths start where its scripts run, which is usually two folders up.
  const std::vector<Path> folders{folder, folder / ".." / "..", std::filesystem::current_path()};
  for (const KaldiTable::Row& row : utterances.rows()) {
    located([&] { return utterances.where(row); },
            [&] {
              ListEntry entry = segments.is_there() ? read_kaldi_segment(row.rest, recordings) : ListEntry{row.rest};
              entry.tag = row.name;
              if (const KaldiTable::Row* text = texts.use(row.name)) {
                entry.text = text->rest;
              } else if (list.needs_texts()) {
                throw InputError("'{}' is not in {}", excerpt(row.name), texts.file());
              }
              list.add(entry, folders);
            });
  }
  if (const auto unused = std::ranges::find(texts.rows(), false, &KaldiTable::Row::is_used);
      unused != texts.rows().end()) {
    throw InputError("{}: '{}' is not in {}", texts.where(*unused), excerpt(unused->name), utterances.file());
  }
}

}  // namespace rtrain::datasets
