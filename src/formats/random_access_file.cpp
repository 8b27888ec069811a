#include "formats/random_access_file.h"

#include <sys/stat.h>

#include <cerrno>

#include "base/error.h"
#include "base/input_files.h"
#include "formats/descriptor.h"
#include "formats/handle_cache.h"

namespace rtrain {
namespace {

HandleCache<const Descriptor>& descriptors() {
  // Never destroyed, as files may be closed while the process exits.
  static auto* const cache = new HandleCache<const Descriptor>(256);
  return *cache;
}

FileVersion version_of(const struct stat& status) {
  return {status.st_ino, status.st_size, status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
}

}  // namespace

void fail_as_changed(const Path& file) { throw InputError("{}: the file was changed while it was in use", file); }

FileVersion FileVersion::of(const Path& file) {
  struct stat status{};
  if (stat(file.c_str(), &status) != 0) {
    fail_to_read(file, errno);
  }
  if (!S_ISREG(status.st_mode)) {
    throw InputError("cannot read {}: it is {}", file, S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  }
  return version_of(status);
}

RandomAccessFile::RandomAccessFile(const Path& file) : path_(file), version_(FileVersion::of(file)) {
  note_input_file(file);
}

RandomAccessFile::~RandomAccessFile() { descriptors().forget(this); }

void RandomAccessFile::require_same_file() const {
  // A new time alone is no change: users touch files to save them from a scratch disk's clean-up.
  if (const FileVersion now = FileVersion::of(path_); now.inode != version_.inode || now.size != version_.size) {
    fail_as_changed(path_);
  }
}

FileVersion RandomAccessFile::current_version() const {
  struct stat status{};
  if (fstat(descriptor()->number(), &status) != 0) {
    fail_to_read(path_, errno);
  }
  return version_of(status);
}

void RandomAccessFile::require_unmodified() const {
  if (current_version() != version_) {
    fail_as_changed(path_);
  }
}

std::shared_ptr<const Descriptor> RandomAccessFile::descriptor() const {
  return descriptors().get(this, [&] {
    require_same_file();
    return std::shared_ptr<const Descriptor>(new Descriptor(Descriptor::for_reading(path_)));
  });
}

void RandomAccessFile::read(int64_t offset, std::span<std::byte> target) const {
  const std::shared_ptr<const Descriptor> file = descriptor();
  while (!target.empty()) {
    const ssize_t count = pread(file->number(), target.data(), target.size(), offset);
    if (count > 0) {
      target = target.subspan(count);
      offset += count;
    } else if (count == 0) {
      throw InputError("{}: the file ends early, before byte {}", path_, offset + std::ssize(target));
    } else if (errno != EINTR) {
      fail_to_read(path_, errno);
    }
  }
}

}  // namespace rtrain
