#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/path.h"

// UTF-8 text files: gzipped if the name ends in .gz, standard input if it is "-". A byte order mark is dropped, lines
// end in LF or CRLF, and the last needs no end. Every failure is an InputError with the file and, if known, the line.
namespace rtrain {

class FileBytes;

// The lines of a file, with random access. Large files stay on disk. Immutable, safe across threads, cheap to move.
class LineFile {
 public:
  explicit LineFile(const Path& file);

  const Path& path() const { return path_; }
  int64_t size() const { return std::ssize(starts_) - 1; }
  // Without its line end. Valid as long as this object, or one that it is moved to.
  std::string_view operator[](int64_t index) const;
  // The whole text, line ends as they are in the file.
  std::string_view text() const { return text_; }

 private:
  Path path_;
  std::shared_ptr<const FileBytes> bytes_;
  std::string_view text_;
  std::vector<size_t> starts_;
};

// The whole text, line ends as they are in the file. Here a line may be of any length.
std::string read_text(const Path& file);

// One tag a line, empty lines skipped; or, if the name ends in .pkl or .pkl.gz, a pickled list of strings.
std::vector<std::string> read_tag_list(const Path& file);

}  // namespace rtrain
