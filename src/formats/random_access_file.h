#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/path.h"

namespace rtrain {

// What tells one state of a file from another.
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
  explicit RandomAccessFile(const Path& file) : path_(file), version_(FileVersion::of(file)) {}
  RandomAccessFile(const RandomAccessFile&) = delete;
  RandomAccessFile& operator=(const RandomAccessFile&) = delete;
  ~RandomAccessFile();

  const Path& path() const { return path_; }
  int64_t size() const { return version_.size; }

  // Fills all of `target`, or throws an InputError.
  void read(int64_t offset, std::span<std::byte> target) const;
  // What was learnt about the file no longer holds once it has been rewritten.
  void require_unchanged() const;

 private:
  Path path_;
  FileVersion version_;
};

}  // namespace rtrain
