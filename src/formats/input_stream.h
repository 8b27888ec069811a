#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/path.h"
#include "formats/byte_store.h"
#include "formats/descriptor.h"

namespace rtrain {

class Gunzip;

using BlockVisitor = std::function<void(std::string_view block)>;

// "standard input" for "-".
Path name_for_messages(const Path& file);

// The bytes of a file, from first to last: unpacked if the name ends in .gz, standard input if it is "-".
class InputStream {
 public:
  explicit InputStream(const Path& file);
  ~InputStream();

  const Path& name() const { return descriptor_.name(); }
  // Gives the number of bytes read, which is 0 only at the end.
  size_t read(std::span<char> target);
  // Reads to the end. Every block but the last is full, so the first tells what kind of file it is.
  void for_each_block(const BlockVisitor& visit);

 private:
  void check_expansion_in_advance();

  Descriptor descriptor_;
  std::unique_ptr<Gunzip> gunzip_;
  bool checked_expansion_ = false;
};

// Whether the file is neither packed nor a pipe, and has more than so many bytes.
bool is_large_plain_file(const Path& file, size_t bytes);

// All bytes of an InputStream. A large file is mapped, after being unpacked to a nameless temporary file if need be.
class FileBytes {
 public:
  // `inspect` sees the bytes in order as they come, so it can refuse an endless input.
  explicit FileBytes(const Path& file, size_t heap_bytes = kHeapBytes, const BlockVisitor& inspect = {});

  const Path& name() const { return name_; }
  std::string_view view() const { return store_.view(); }

 private:
  Path name_;
  ByteStore store_;
};

}  // namespace rtrain
