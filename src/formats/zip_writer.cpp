#include "formats/zip_writer.h"

#include <zip.h>

#include <cerrno>
#include <cstdio>
#include <memory>

#include "base/error.h"
#include "formats/descriptor.h"
#include "formats/output_file.h"

namespace rtrain {
namespace {

// Where libzip writes. Given a path it would make a temporary file of its own, with a random name that a killed
// process leaves behind.
class Sink {
 public:
  Sink(const Path& temporary, const Path& name) : buffer_(size_t{1} << 20) {
    stream_.reset(std::fopen(temporary.c_str(), "wbe"));
    if (!stream_) {
      fail_to_write(name, errno);
    }
    std::setvbuf(stream_.get(), buffer_.data(), _IOFBF, buffer_.size());
  }

  int error_number() const { return error_number_; }

  static zip_int64_t dispatch(void* self, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    return static_cast<Sink*>(self)->serve(command, data, length);
  }

 private:
  int64_t serve(zip_source_cmd_t command, void* data, uint64_t length) {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_STAT:
        static_cast<zip_stat_t*>(data)->size = 0;
        static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
      case ZIP_SOURCE_WRITE:
        return result(std::fwrite(data, 1, length, stream_.get()) == length, int64_t(length));
      case ZIP_SOURCE_SEEK_WRITE: {
        const auto* target = static_cast<const zip_source_args_seek_t*>(data);
        return result(fseeko(stream_.get(), target->offset, target->whence) == 0, 0);
      }
      case ZIP_SOURCE_TELL_WRITE:
        return ftello(stream_.get());
      case ZIP_SOURCE_COMMIT_WRITE:
        return result(std::fclose(stream_.release()) == 0, 0);
      case ZIP_SOURCE_ERROR: {
        zip_error_t error;
        zip_error_init_with_code(&error, ZIP_ER_WRITE);
        return zip_error_to_data(&error, data, length);
      }
      default:
        return 0;
    }
  }

  int64_t result(bool succeeded, int64_t value) {
    if (!succeeded && error_number_ == 0) {
      error_number_ = errno;
    }
    return succeeded ? value : -1;
  }

  struct Close {
    void operator()(std::FILE* stream) const { std::fclose(stream); }
  };

  std::vector<char> buffer_;
  std::unique_ptr<std::FILE, Close> stream_;
  int error_number_ = 0;
};

bool add_member(zip_t* zip, const ZipMember& member) {
  constexpr zip_uint16_t kFirstOfJanuary1980 = (1 << 5) | 1;
  zip_source_t* source = zip_source_buffer(zip, member.bytes.data(), member.bytes.size(), 0);
  const int64_t index = zip_file_add(zip, member.name.c_str(), source, ZIP_FL_ENC_UTF_8);
  if (index < 0) {
    zip_source_free(source);
    return false;
  }
  return zip_set_file_compression(zip, index, ZIP_CM_STORE, 0) == 0 &&
         zip_file_set_dostime(zip, index, 0, kFirstOfJanuary1980, 0) == 0;
}

}  // namespace

void write_zip_file(const Path& file, const std::vector<ZipMember>& members) {
  PendingFile pending(file);
  Sink sink(pending.temporary(), file);
  zip_source_t* source = zip_source_function_create(&Sink::dispatch, &sink, nullptr);
  zip_t* zip = zip_open_from_source(source, ZIP_CREATE | ZIP_TRUNCATE, nullptr);
  if (zip == nullptr) {
    zip_source_free(source);
    throw Error("cannot write {}: libzip does not start an archive", file);
  }
  bool added = true;
  for (const ZipMember& member : members) {
    added = added && add_member(zip, member);
  }
  if (!added || zip_close(zip) != 0) {
    const std::string reason = sink.error_number() != 0 ? system_reason(sink.error_number()) : zip_strerror(zip);
    zip_discard(zip);
    throw Error("cannot write {}: {}", file, reason);
  }
  pending.commit();
}

}  // namespace rtrain
