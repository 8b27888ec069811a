#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/digest.h"
#include "formats/input_stream.h"
#include "formats/watched_file.h"

namespace rtrain {

// The lines of a corpus, which a run reads for days, at little more than 4 bytes a line. Unlike a LineFile it reads a
// large file by offset, and notices if that is written to. The rules of text_file.h hold. Safe across threads.
class IndexedLines {
 public:
  // A larger text than `heap_bytes` stays on disk.
  explicit IndexedLines(const Path& file, size_t heap_bytes = kHeapBytes);
  // The lines of a text that was made from the file.
  IndexedLines(const Path& file, std::string text);

  const Path& path() const { return path_; }
  int64_t size() const { return std::ssize(entries_); }
  // Without its line end.
  std::string operator[](int64_t index) const;
  // The line's bytes without the white space around it. This seldom has to read the line.
  int64_t trimmed_size(int64_t index) const;

  // Of all lines, however the file ends or packs them.
  uint64_t digest() const { return digest_.value(); }
  const std::optional<FileStamp>& stamp() const { return stamp_; }

 private:
  struct Entry {
    // With the line end.
    uint32_t bytes : 27;
    // How many of them trimming removes, or `kManySpaces`.
    uint32_t spaces : 5;
  };

  void add(std::string_view line, int64_t offset);

  Path path_;
  // One of these three has the text.
  std::string made_;
  std::unique_ptr<const FileBytes> copy_;
  std::unique_ptr<const WatchedFile> file_;
  std::optional<FileStamp> stamp_;
  std::deque<Entry> entries_;
  // Of every `kLinesPerOffset`th line.
  std::vector<int64_t> offsets_;
  Digest digest_;
};

}  // namespace rtrain
