#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/path.h"
#include "formats/descriptor.h"

namespace rtrain {

class Gunzip;

// The bytes of a file, from first to last: unpacked if the name ends in .gz, standard input if it is "-".
class InputStream {
 public:
  explicit InputStream(const Path& file);
  ~InputStream();

  const Path& name() const { return descriptor_.name(); }
  // Gives the number of bytes read, which is 0 only at the end.
  size_t read(std::span<char> target);

 private:
  void check_expansion_in_advance();

  Descriptor descriptor_;
  std::unique_ptr<Gunzip> gunzip_;
  bool checked_expansion_ = false;
};

// All bytes of an InputStream. A large file is mapped, after being unpacked to a nameless temporary file if need be.
class FileBytes {
 public:
  explicit FileBytes(const Path& file);
  FileBytes(const FileBytes&) = delete;
  FileBytes& operator=(const FileBytes&) = delete;
  ~FileBytes();

  const Path& name() const { return name_; }
  std::string_view view() const { return mapped_.empty() ? held_ : std::string_view(mapped_.data(), mapped_.size()); }

 private:
  void spill(InputStream& stream);
  void map(const Descriptor& descriptor, size_t size);

  Path name_;
  std::string held_;
  std::span<char> mapped_;
};

}  // namespace rtrain
