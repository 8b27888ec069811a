#include "formats/output_file.h"

#include <fcntl.h>
#include <zlib.h>

#include <array>
#include <new>
#include <optional>
#include <string>

#include "formats/descriptor.h"

namespace rtrain {
namespace {

constexpr size_t kBufferBytes = size_t{64} << 10;

class Gzip {
 public:
  Gzip() {
    constexpr int kGzipHeader = 16;
    constexpr int kDefaultMemoryLevel = 8;
    if (deflateInit2(&stream_, Z_DEFAULT_COMPRESSION, Z_DEFLATED, MAX_WBITS + kGzipHeader, kDefaultMemoryLevel,
                     Z_DEFAULT_STRATEGY) != Z_OK) {
      throw std::bad_alloc();
    }
  }
  Gzip(const Gzip&) = delete;
  Gzip& operator=(const Gzip&) = delete;
  ~Gzip() { deflateEnd(&stream_); }

  void write(std::string_view bytes, int flush_mode, const Descriptor& target) {
    stream_.next_in = reinterpret_cast<const Bytef*>(bytes.data());
    stream_.avail_in = bytes.size();
    do {
      stream_.next_out = reinterpret_cast<Bytef*>(packed_.data());
      stream_.avail_out = packed_.size();
      deflate(&stream_, flush_mode);
      target.write({packed_.data(), packed_.size() - stream_.avail_out});
    } while (stream_.avail_out == 0);
  }

 private:
  z_stream stream_{};
  std::array<char, kBufferBytes> packed_{};
};

Descriptor open_output(const Path& file, const std::optional<PendingFile>& pending) {
  if (file.empty()) {
    report_file_size_limit_as_error();
    return {fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), "standard output"};
  }
  return Descriptor::for_writing(pending ? pending->temporary() : file, O_WRONLY | O_APPEND, file);
}

}  // namespace

// /dev/stdout and /dev/fd/N are links that may lead to a regular file, which the shell has already opened.
bool is_stream(const Path& file) {
  std::error_code ignored;
  const bool names_descriptor = file.native().starts_with("/dev/std") || file.native().starts_with("/dev/fd/") ||
                                file.native().starts_with("/proc/");
  return names_descriptor || std::filesystem::is_other(file, ignored);
}

void write_file(const Path& file, std::string_view bytes) {
  OutputFile output(file);
  output.write(bytes);
  output.commit();
}

struct OutputFile::State {
  explicit State(const Path& file)
      : pending(file.empty() || is_stream(file) ? std::nullopt : std::make_optional<PendingFile>(file)),
        descriptor(open_output(file, pending)),
        gzip(file.native().ends_with(".gz") ? std::make_unique<Gzip>() : nullptr) {}

  void drain(int flush_mode) {
    if (gzip) {
      gzip->write(buffer, flush_mode, descriptor);
    } else {
      descriptor.write(buffer);
    }
    buffer.clear();
  }

  std::optional<PendingFile> pending;
  Descriptor descriptor;
  std::unique_ptr<Gzip> gzip;
  std::string buffer;
};

OutputFile::OutputFile(const Path& file) : state_(std::make_unique<State>(file)) {}
OutputFile::~OutputFile() = default;

void OutputFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const std::string_view part = bytes.substr(0, kBufferBytes - state_->buffer.size());
    state_->buffer += part;
    bytes.remove_prefix(part.size());
    if (state_->buffer.size() == kBufferBytes) {
      state_->drain(Z_NO_FLUSH);
    }
  }
}

void OutputFile::flush() {
  if (!state_->pending) {
    state_->drain(Z_SYNC_FLUSH);
  }
}

void OutputFile::commit() {
  state_->drain(Z_FINISH);
  if (state_->pending) {
    state_->pending->commit();
  }
}

}  // namespace rtrain
