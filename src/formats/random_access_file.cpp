#include "formats/random_access_file.h"

#include <sys/stat.h>

#include <cerrno>

#include "base/error.h"
#include "formats/descriptor.h"
#include "formats/handle_cache.h"

namespace rtrain {
namespace {

HandleCache<const Descriptor>& descriptors() {
  // Never destroyed, as files may be closed while the process exits.
  static auto* const cache = new HandleCache<const Descriptor>(256);
  return *cache;
}

}  // namespace

FileVersion FileVersion::of(const Path& file) {
  struct stat status{};
  if (stat(file.c_str(), &status) != 0) {
    fail_to_read(file, errno);
  }
  if (!S_ISREG(status.st_mode)) {
    throw InputError("cannot read {}: it is {}", file, S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  }
  return {status.st_ino, status.st_size, status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
}

RandomAccessFile::~RandomAccessFile() { descriptors().forget(this); }

void RandomAccessFile::require_unchanged() const {
  // A new time alone is no change: users touch files to save them from a scratch disk's clean-up.
  if (const FileVersion now = FileVersion::of(path_); now.inode != version_.inode || now.size != version_.size) {
    throw InputError("{}: the file was changed while it was in use", path_);
  }
}

void RandomAccessFile::read(int64_t offset, std::span<std::byte> target) const {
  const std::shared_ptr<const Descriptor> descriptor = descriptors().get(this, [&] {
    require_unchanged();
    return std::shared_ptr<const Descriptor>(new Descriptor(Descriptor::for_reading(path_)));
  });
  while (!target.empty()) {
    const ssize_t count = pread(descriptor->number(), target.data(), target.size(), offset);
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
