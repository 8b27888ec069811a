#include "formats/input_stream.h"

#include <zlib.h>

#include <algorithm>
#include <new>
#include <vector>

#include "base/content_kind.h"
#include "base/error.h"
#include "formats/expansion.h"

namespace rtrain {
namespace {

constexpr size_t kBlockBytes = size_t{64} << 10;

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
      const std::string_view head(packed_.data(), std::min<size_t>(fetched_bytes_, packed_.size()));
      if (fetched_bytes_ <= std::ssize(packed_) && !head.starts_with("\x1f\x8b")) {
        refuse_known_kind(head, source_.name().native(), "gzip data");
      }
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

Path name_for_messages(const Path& file) { return file == "-" ? "standard input" : file; }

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

void InputStream::for_each_block(const BlockVisitor& visit) {
  std::vector<char> block(kBlockBytes);
  for (size_t filled = block.size(); filled == block.size();) {
    filled = 0;
    for (size_t count = 1; count > 0 && filled < block.size(); filled += count) {
      count = read(std::span(block).subspan(filled));
    }
    visit({block.data(), filled});
  }
}

bool is_large_plain_file(const Path& file, size_t bytes) {
  return !is_gzip_name(file) && is_regular(file) && std::filesystem::file_size(file) > bytes;
}

FileBytes::FileBytes(const Path& file, size_t heap_bytes, const BlockVisitor& inspect)
    : name_(name_for_messages(file)), store_(name_, heap_bytes) {
  if (is_large_plain_file(file, heap_bytes)) {
    store_.map(Descriptor::for_reading(file), std::filesystem::file_size(file));
    if (inspect) {
      inspect(view());
    }
    return;
  }
  InputStream(file).for_each_block([&](std::string_view block) {
    if (inspect) {
      inspect(block);
    }
    store_.append(block);
  });
  store_.finish();
}

}  // namespace rtrain
