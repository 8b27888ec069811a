#include "formats/watched_file.h"

#include <span>
#include <string>

#include "base/digest.h"
#include "base/error.h"
#include "base/notice.h"

namespace rtrain {
namespace {

// A corpus may have thousands of large files, so only a little of each can be read at the start.
constexpr int64_t kComparedWholeBytes = int64_t{2} << 20;
constexpr int64_t kSampledBlocks = 16;
constexpr int64_t kSampledBlockBytes = int64_t{16} << 10;

uint64_t digest_of(const RandomAccessFile& file) {
  const bool is_sampled = file.size() > kComparedWholeBytes;
  std::string block(is_sampled ? kSampledBlockBytes : file.size(), '\0');
  Digest digest;
  digest.add(file.size());
  for (int64_t i = 0; i < (is_sampled ? kSampledBlocks : 1); ++i) {
    file.read((file.size() - std::ssize(block)) * i / (kSampledBlocks - 1), std::as_writable_bytes(std::span(block)));
    digest.add(block);
  }
  return digest.value();
}

FileStamp stamp_of(const RandomAccessFile& file) { return {file.path(), file.first_version(), digest_of(file)}; }

void warn_if_only_sampled(const FileStamp& stamp) {
  if (stamp.version.size > kComparedWholeBytes) {
    warn_once("data_changed", "{}: was touched or written to while in use; its size and samples of it are as before",
              stamp.path);
  }
}

bool is_stampable(const Path& file) {
  std::error_code unreadable;
  return file != "-" && is_regular_file(file, unreadable);
}

}  // namespace

std::optional<FileStamp> FileStamp::of(const Path& file) {
  return is_stampable(file) ? std::optional(stamp_of(RandomAccessFile(file))) : std::nullopt;
}

void FileStamp::warn_if_changed() const {
  try {
    if (FileVersion::of(path) == version) {
      return;
    }
    if (digest_of(RandomAccessFile(path)) == digest) {
      warn_if_only_sampled(*this);
      return;
    }
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): a file that is gone has changed too.
  }
  warn_once("data_changed", "{}: was changed or removed after it was opened; the run does not take up its new content",
            path);
}

WatchedFile::WatchedFile(const Path& file)
    : bytes_(file), stamp_(stamp_of(bytes_)), accepted_ns_(stamp_.version.modified_ns) {}

void WatchedFile::require_unchanged() const {
  const FileVersion now = bytes_.current_version();
  if (now.size == stamp_.version.size && now.modified_ns == accepted_ns_) {
    return;
  }
  if (now.size != stamp_.version.size || digest_of(bytes_) != stamp_.digest) {
    fail_as_changed(stamp_.path);
  }
  warn_if_only_sampled(stamp_);
  accepted_ns_ = now.modified_ns;
}

}  // namespace rtrain
