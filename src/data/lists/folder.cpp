#include <fmt/ranges.h>

#include "base/located.h"
#include "base/text.h"
#include "data/lists/recording_list.h"
#include "formats/text_file.h"

namespace rtrain::datasets {
namespace {

// LibriSpeech's files *.trans.txt, in which a line is a recording's name and its text.
std::map<std::string, std::string> read_shared_transcripts(const Path& folder) {
  std::map<std::string, std::string> texts;
  for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(folder)) {
    const Path& file = entry.path();
    if (file.native().ends_with(".trans.txt") && !file.filename().native().starts_with('.')) {
      for_each_line(file, [&](std::string_view line, int64_t /*number*/) {
        const std::string_view name = split_words(line).front();
        if (!texts.emplace(name, trim(std::string_view(name.end(), line.end()))).second) {
          throw InputError("'{}' already has a text", excerpt(name));
        }
      });
    }
  }
  return texts;
}

std::optional<std::string> read_own_transcript(const Path& recording) {
  for (const char* ending : {".txt", ".lab"}) {
    const Path file = Path(recording).replace_extension(ending);
    if (std::error_code unreadable; exists(file, unreadable)) {
      const std::string text = read_text(file);
      return fmt::to_string(fmt::join(split_words(text), " "));
    }
  }
  return std::nullopt;
}

}  // namespace

void read_recording_folder(const Path& folder, RecordingList& list) {
  list.start(folder);
  std::optional<Path> current;
  std::map<std::string, std::string> shared;
  for (const Path& file : find_recordings(folder)) {
    if (current != file.parent_path()) {
      shared = read_shared_transcripts(current.emplace(file.parent_path()));
    }
    const auto found = shared.find(file.stem());
    const ListEntry entry{.file = absolute(file),
                          .tag = file.lexically_relative(folder).replace_extension(),
                          .text = found != shared.end() ? found->second : read_own_transcript(file)};
    if (!entry.text && list.needs_texts()) {
      throw InputError("{}: has no transcript; write it to {}", file, Path(file).replace_extension(".txt").filename());
    }
    list.add(entry, {folder});
  }
}

}  // namespace rtrain::datasets
