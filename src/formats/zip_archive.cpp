#include "formats/zip_archive.h"

#include <zip.h>

#include <algorithm>
#include <exception>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "formats/expansion.h"
#include "formats/file_kind.h"
#include "formats/watched_file.h"

namespace rtrain {
namespace {

// One libzip handle, for one thread at a time. It reads through a RandomAccessFile, so it keeps its parsed directory
// without keeping a descriptor.
class Reader {
 public:
  explicit Reader(const RandomAccessFile& file) : file_(file) {
    zip_error_init(&error_);
    zip_source_t* source = zip_source_function_create(&Reader::dispatch, this, &error_);
    zip_.reset(source == nullptr ? nullptr : zip_open_from_source(source, ZIP_RDONLY, &error_));
    if (!zip_) {
      zip_source_free(source);
      const std::string reason = zip_error_strerror(&error_);
      zip_error_fini(&error_);
      rethrow_failure();
      if (kind_of_file(file.path()) != "a PyTorch checkpoint") {
        refuse_other_kind(file.path(), "a zip archive");
      }
      throw InputError("{}: not a zip archive, or cut off or damaged ({})", file.path(), reason);
    }
  }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;

  zip_t* zip() const { return zip_.get(); }

  zip_stat_t stat(const std::string& member) {
    zip_stat_t status;
    if (zip_stat(zip(), member.c_str(), 0, &status) != 0) {
      throw InputError("{}: the archive has no member '{}'", file_.path(), excerpt(member, 200));
    }
    const bool is_stored = status.comp_method == ZIP_CM_STORE;
    if (status.comp_size > uint64_t(file_.size()) || (is_stored && status.size > status.comp_size)) {
      fail(member, "it claims more bytes than the archive has");
    }
    if (limits::expands_too_much(int64_t(status.comp_size), int64_t(std::min<uint64_t>(status.size, INT64_MAX)))) {
      fail(member, "it unpacks to " + limits::too_much_expansion());
    }
    return status;
  }

  void read(const std::string& member, std::span<std::byte> target) {
    const Stream stream = open(member);
    fill(member, stream, target);
    require_end(member, stream);
  }

  void verify(const std::string& member) {
    const Stream stream = open(member);
    skip(member, stream, int64_t(stat(member).size));
    require_end(member, stream);
  }

  void read_part(const std::string& member, int64_t offset, std::span<std::byte> target) {
    const Stream stream = open(member);
    if (stat(member).comp_method != ZIP_CM_STORE) {
      skip(member, stream, offset);
    } else if (zip_fseek(stream.get(), offset, SEEK_SET) != 0) {
      fail(member, stream);
    }
    fill(member, stream, target);
  }

 private:
  using Stream = std::unique_ptr<zip_file_t, int (*)(zip_file_t*)>;
  static constexpr int64_t kBufferBytes = 8192;
  static constexpr int64_t kSkipBytes = int64_t{256} << 10;

  Stream open(const std::string& member) {
    Stream stream(zip_fopen_index(zip(), stat(member).index, 0), zip_fclose);
    if (!stream) {
      fail(member, zip_strerror(zip()));
    }
    return stream;
  }

  void fill(const std::string& member, const Stream& stream, std::span<std::byte> target) {
    if (!target.empty() && zip_fread(stream.get(), target.data(), target.size()) != std::ssize(target)) {
      fail(member, stream);
    }
  }

  void skip(const std::string& member, const Stream& stream, int64_t bytes) {
    std::vector<std::byte> block(std::min(bytes, kSkipBytes));
    for (; bytes > 0; bytes -= kSkipBytes) {
      fill(member, stream, std::span(block).first(std::min(bytes, kSkipBytes)));
    }
  }

  // libzip compares the checksum only when it is asked for a byte beyond the end.
  void require_end(const std::string& member, const Stream& stream) {
    if (char beyond = 0; zip_fread(stream.get(), &beyond, 1) != 0) {
      fail(member, stream);
    }
  }

  [[noreturn]] void fail(const std::string& member, const Stream& stream) {
    const bool has_reason = zip_error_code_zip(zip_file_get_error(stream.get())) != ZIP_ER_OK;
    fail(member, has_reason ? zip_file_strerror(stream.get()) : "its size is not the stated one");
  }

  [[noreturn]] void fail(const std::string& member, std::string_view reason) {
    rethrow_failure();
    throw InputError("{}: cannot read the member '{}': {}", file_.path(), excerpt(member, 200), reason);
  }

  void rethrow_failure() {
    if (failure_) {
      std::rethrow_exception(std::exchange(failure_, nullptr));
    }
  }

  static zip_int64_t dispatch(void* self, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    auto& reader = *static_cast<Reader*>(self);
    try {
      return reader.serve(command, data, length);
    } catch (...) {  // An exception must not pass through C.
      reader.failure_ = std::current_exception();
      zip_error_set(&reader.error_, ZIP_ER_READ, 0);
      return -1;
    }
  }

  int64_t serve(zip_source_cmd_t command, void* data, uint64_t length) {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_STAT:
        static_cast<zip_stat_t*>(data)->size = file_.size();
        static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
      case ZIP_SOURCE_READ:
        return read_next({static_cast<std::byte*>(data), std::min<size_t>(length, file_.size() - position_)});
      case ZIP_SOURCE_SEEK:
        return seek(zip_source_seek_compute_offset(position_, file_.size(), data, length, &error_));
      case ZIP_SOURCE_OPEN:
        return seek(0);
      case ZIP_SOURCE_TELL:
        return position_;
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&error_, data, length);
      default:
        return 0;
    }
  }

  int64_t seek(int64_t position) {
    if (position < 0) {
      return -1;
    }
    position_ = position;
    return 0;
  }

  // libzip reads its directory a few bytes at a time, hence the buffer.
  int64_t read_next(std::span<std::byte> target) {
    if (std::ssize(target) >= kBufferBytes) {
      file_.read(position_, target);
    } else {
      if (position_ < buffer_start_ || position_ + std::ssize(target) > buffer_start_ + std::ssize(buffer_)) {
        std::vector<std::byte> fresh(std::min(kBufferBytes, file_.size() - position_));
        file_.read(position_, fresh);
        buffer_ = std::move(fresh);
        buffer_start_ = position_;
      }
      std::copy_n(buffer_.begin() + (position_ - buffer_start_), target.size(), target.begin());
    }
    position_ += std::ssize(target);
    return std::ssize(target);
  }

  const RandomAccessFile& file_;
  int64_t position_ = 0;
  std::vector<std::byte> buffer_;
  int64_t buffer_start_ = 0;
  zip_error_t error_{};
  std::exception_ptr failure_;
  std::unique_ptr<zip_t, void (*)(zip_t*)> zip_{nullptr, zip_discard};
};

}  // namespace

struct ZipArchive::State {
  explicit State(const Path& path) : watched(path) {
    if (file.size() == 0) {
      throw InputError("{}: the file is empty", path);
    }
    idle.push_back(std::make_unique<Reader>(file));
  }

  // There are only ever as many readers as threads have read at the same moment.
  auto borrow() {
    std::unique_ptr<Reader> reader;
    if (const std::scoped_lock lock(mutex); !idle.empty()) {
      reader = std::move(idle.back());
      idle.pop_back();
    }
    const auto give_back = [this](Reader* borrowed) {
      const std::scoped_lock lock(mutex);
      idle.emplace_back(borrowed);
    };
    return std::unique_ptr<Reader, decltype(give_back)>(reader ? reader.release() : new Reader(file), give_back);
  }

  WatchedFile watched;
  const RandomAccessFile& file = watched.bytes();
  std::mutex mutex;
  std::vector<std::unique_ptr<Reader>> idle;
};

ZipArchive::ZipArchive(const Path& file) : state_(std::make_unique<State>(file)) {}
ZipArchive::ZipArchive(ZipArchive&& other) noexcept = default;
ZipArchive& ZipArchive::operator=(ZipArchive&& other) noexcept = default;
ZipArchive::~ZipArchive() = default;

const Path& ZipArchive::path() const { return state_->file.path(); }

const FileStamp& ZipArchive::stamp() const { return state_->watched.stamp(); }

std::vector<std::string> ZipArchive::members() const {
  const auto reader = state_->borrow();
  std::vector<std::string> names;
  for (int64_t i = 0; i < zip_get_num_entries(reader->zip(), 0); ++i) {
    if (const char* name = zip_get_name(reader->zip(), i, 0)) {
      names.emplace_back(name);
    }
  }
  return names;
}

bool ZipArchive::has(const std::string& member) const {
  return zip_name_locate(state_->borrow()->zip(), member.c_str(), 0) >= 0;
}

int64_t ZipArchive::size_of(const std::string& member) const { return int64_t(state_->borrow()->stat(member).size); }

uint32_t ZipArchive::checksum_of(const std::string& member) const { return state_->borrow()->stat(member).crc; }

std::string ZipArchive::read(const std::string& member) const {
  return state_->watched.checked([&] {
    std::string bytes(size_of(member), '\0');
    state_->borrow()->read(member, std::as_writable_bytes(std::span(bytes)));
    return bytes;
  });
}

void ZipArchive::verify(const std::string& member) const { state_->borrow()->verify(member); }

void ZipArchive::read_part(const std::string& member, int64_t offset, std::span<std::byte> target) const {
  state_->borrow()->read_part(member, offset, target);
  state_->file.require_unmodified();
}

}  // namespace rtrain
