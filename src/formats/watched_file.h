#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <optional>

#include "base/path.h"
#include "formats/random_access_file.h"

// Notices data that changes under a run. A new time alone is no change, since users touch files to save them from a
// scratch disk's clean-up; so it is the content that is compared, of a large file in samples.
namespace rtrain {

// What a file was like when it was opened.
struct FileStamp {
  Path path;
  FileVersion version;
  uint64_t digest = 0;

  // Nothing for a pipe or a missing file.
  static std::optional<FileStamp> of(const Path& file);

  // For a file whose first content is still at hand: warns if its name now leads to another.
  void warn_if_changed() const;
};

// A file that is read bit by bit for as long as a run lasts. Safe across threads.
class WatchedFile {
 public:
  explicit WatchedFile(const Path& file);

  const RandomAccessFile& bytes() const { return bytes_; }
  const FileStamp& stamp() const { return stamp_; }

  // Throws an InputError if the open file was written to, so that reads before this call can be trusted.
  void require_unchanged() const;

  // Gives what `read` gives. A change is reported in place of the failure that it may have caused.
  template <typename Read>
  auto checked(const Read& read) const {
    try {
      auto result = read();
      require_unchanged();
      return result;
    } catch (const std::exception&) {
      require_unchanged();
      throw;
    }
  }

 private:
  RandomAccessFile bytes_;
  FileStamp stamp_;
  // The last time of modification at which the content was found to be the same.
  mutable std::atomic<int64_t> accepted_ns_;
};

}  // namespace rtrain
