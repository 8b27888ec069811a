#include "formats/input_stream.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <new>
#include <vector>

#include "base/error.h"
#include "formats/expansion.h"

namespace rtrain {
namespace {

constexpr size_t kBlockBytes = size_t{64} << 10;
// A larger file is mapped, since the system can take mapped pages back when memory runs short.
constexpr size_t kHeapBytes = size_t{32} << 20;

bool is_gzip_name(const Path& file) { return file.native().ends_with(".gz"); }

bool is_regular(const Path& file) {
  std::error_code ignored;
  return file != "-" && std::filesystem::is_regular_file(file, ignored);
}

}  // namespace

// Unlike gzread, this does not pass over a damaged member's header as if the file ended there.
class Gunzip {
 public:
  explicit Gunzip(const Descriptor& source) : source_(source), packed_(kBlockBytes) {
    constexpr int kGzipOnly = 16;
    if (inflateInit2(&stream_, MAX_WBITS + kGzipOnly) != Z_OK) {
      throw std::bad_alloc();
    }
  }
  Gunzip(const Gunzip&) = delete;
  Gunzip& operator=(const Gunzip&) = delete;
  ~Gunzip() { inflateEnd(&stream_); }

  size_t read(std::span<char> target) {
    const uInt wanted = std::min(target.size(), kBlockBytes * 16);
    stream_.next_out = reinterpret_cast<Bytef*>(target.data());
    stream_.avail_out = wanted;
    while (stream_.avail_out == wanted && has_input()) {
      step();
    }
    const size_t count = wanted - stream_.avail_out;
    if (count == 0 && in_member_) {
      throw InputError("{}: the gzip stream ends early; the file is cut off", source_.name());
    }
    unpacked_bytes_ += count;
    if (limits::expands_too_much(packed_bytes(), unpacked_bytes_)) {
      throw InputError("{}: the file unpacks to {}; if it is real data, give it unpacked", source_.name(),
                       limits::too_much_expansion());
    }
    return count;
  }

  bool looks_like_bomb() const {
    return unpacked_bytes_ > (int64_t{1} << 20) && unpacked_bytes_ / limits::kExpansion > packed_bytes();
  }

 private:
  int64_t packed_bytes() const { return fetched_bytes_ - stream_.avail_in; }

  bool has_input() {
    if (stream_.avail_in == 0) {
      stream_.next_in = reinterpret_cast<Bytef*>(packed_.data());
      stream_.avail_in = source_.read(packed_);
      fetched_bytes_ += stream_.avail_in;
    }
    return stream_.avail_in > 0;
  }

  void step() {
    // Tape archivers pad a file with zeros after its last member.
    if (!in_member_ && *stream_.next_in == 0) {
      ++stream_.next_in;
      --stream_.avail_in;
      return;
    }
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END) {
      throw InputError("{}: not gzip data, or damaged: {}", source_.name(),
                       stream_.msg != nullptr ? stream_.msg : zError(status));
    }
    in_member_ = status != Z_STREAM_END;
    if (!in_member_) {
      inflateReset(&stream_);
    }
  }

  const Descriptor& source_;
  std::vector<char> packed_;
  z_stream stream_{};
  bool in_member_ = true;
  int64_t fetched_bytes_ = 0;
  int64_t unpacked_bytes_ = 0;
};

InputStream::InputStream(const Path& file) : descriptor_(Descriptor::for_reading(file)) {
  if (is_gzip_name(file)) {
    gunzip_ = std::make_unique<Gunzip>(descriptor_);
  }
}

InputStream::~InputStream() = default;

size_t InputStream::read(std::span<char> target) {
  if (!gunzip_) {
    return descriptor_.read(target);
  }
  if (!checked_expansion_ && gunzip_->looks_like_bomb()) {
    check_expansion_in_advance();
  }
  return gunzip_->read(target);
}

// Unpacks the whole file once and keeps nothing. A file that grows too much is so refused before the caller, who may
// keep many bytes for each one that it gets, has filled the memory.
void InputStream::check_expansion_in_advance() {
  checked_expansion_ = true;
  if (is_regular(name())) {
    const Descriptor again = Descriptor::for_reading(name());
    Gunzip dry_run(again);
    std::vector<char> block(kBlockBytes * 4);
    while (dry_run.read(block) > 0) {
    }
  }
}

FileBytes::FileBytes(const Path& file) : name_(file) {
  if (!is_gzip_name(file) && is_regular(file) && std::filesystem::file_size(file) > kHeapBytes) {
    map(Descriptor::for_reading(file), std::filesystem::file_size(file));
    return;
  }
  InputStream stream(file);
  name_ = stream.name();
  std::vector<char> block(kBlockBytes);
  while (const size_t count = stream.read(block)) {
    held_.append(block.data(), count);
    if (held_.size() >= kHeapBytes) {
      spill(stream);
      return;
    }
  }
  held_.shrink_to_fit();
}

FileBytes::~FileBytes() {
  if (!mapped_.empty()) {
    munmap(mapped_.data(), mapped_.size());
  }
}

void FileBytes::spill(InputStream& stream) {
  const Path folder = std::filesystem::temp_directory_path();
  const Path description = fmt::format("the unpacked copy of {} in {} (TMPDIR chooses the folder)", name_, folder);
  std::string pattern = folder / "rtrain-XXXXXX";
  const int number = mkostemp(pattern.data(), O_CLOEXEC);
  if (number < 0) {
    fail_to_write(description, errno);
  }
  report_file_size_limit_as_error();
  const Descriptor copy(number, description);
  unlink(pattern.c_str());

  size_t size = 0;
  for (size_t count = held_.size(); count > 0; count = stream.read(held_)) {
    copy.write(std::string_view(held_).substr(0, count));
    size += count;
  }
  std::string().swap(held_);
  map(copy, size);
}

void FileBytes::map(const Descriptor& descriptor, size_t size) {
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor.number(), 0);
  if (start == MAP_FAILED) {
    throw InputError("cannot map the {} MiB of {}: {}", size >> 20, name_, system_reason(errno));
  }
  mapped_ = {static_cast<char*>(start), size};
}

}  // namespace rtrain
