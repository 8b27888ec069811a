#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/path.h"

namespace rtrain {

struct FileStamp;

// A zip file with stored or deflated members. Threads read in parallel, and no descriptor is held between calls.
// A missing or damaged member, one with a wrong checksum included, is an InputError that names it and the archive.
class ZipArchive {
 public:
  explicit ZipArchive(const Path& file);
  ZipArchive(ZipArchive&& other) noexcept;
  ZipArchive& operator=(ZipArchive&& other) noexcept;
  ~ZipArchive();

  const Path& path() const;
  const FileStamp& stamp() const;
  std::vector<std::string> members() const;
  bool has(const std::string& member) const;
  // Unpacked, in bytes.
  int64_t size_of(const std::string& member) const;
  // As the archive's directory states it.
  uint32_t checksum_of(const std::string& member) const;

  std::string read(const std::string& member) const;
  // Compares the member's checksum without keeping the member in memory.
  void verify(const std::string& member) const;
  // Fills `target` from `offset` on. A part has no checksum, so `verify` the member first. An archive that was written
  // to since it was opened is an InputError.
  void read_part(const std::string& member, int64_t offset, std::span<std::byte> target) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rtrain
