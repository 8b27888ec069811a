#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/path.h"

namespace rtrain {

class Descriptor;

// Changes when a file is replaced or written to.
struct FileVersion {
  uint64_t inode = 0;
  int64_t size = 0;
  int64_t modified_ns = 0;

  // Anything but a regular file is an InputError.
  static FileVersion of(const Path& file);
  bool operator==(const FileVersion&) const = default;
};

// A regular file that any thread reads by offset. Its descriptor is closed and reopened as other files need one.
class RandomAccessFile {
 public:
  explicit RandomAccessFile(const Path& file);
  RandomAccessFile(const RandomAccessFile&) = delete;
  RandomAccessFile& operator=(const RandomAccessFile&) = delete;
  ~RandomAccessFile();

  const Path& path() const { return path_; }
  int64_t size() const { return version_.size; }
  // As the file was when this object was made, and as the open file is now.
  const FileVersion& first_version() const { return version_; }
  FileVersion current_version() const;

  // Fills all of `target`, or throws an InputError.
  void read(int64_t offset, std::span<std::byte> target) const;
  // Throws if the path now leads to another file, or to one of another size.
  void require_same_file() const;
  // Throws if the open file was written to since this object was made, so that reads before this call can be trusted.
  // Deleting the file, or renaming another one over it, does not disturb an open file.
  void require_unmodified() const;

 private:
  std::shared_ptr<const Descriptor> descriptor() const;

  Path path_;
  FileVersion version_;
};

[[noreturn]] void fail_as_changed(const Path& file);

}  // namespace rtrain
