#include "formats/byte_store.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstdlib>

#include "base/error.h"

namespace rtrain {

ByteStore::~ByteStore() {
  if (!mapped_.empty()) {
    munmap(mapped_.data(), mapped_.size());
  }
}

void ByteStore::append(std::string_view bytes) {
  if (!held_.empty() && held_.size() + bytes.size() > heap_bytes_) {
    spill();
  }
  held_ += bytes;
}

void ByteStore::finish() {
  if (spill_file_) {
    spill();
    map(*spill_file_, spilled_bytes_);
    spill_file_.reset();
  }
  held_.shrink_to_fit();
}

void ByteStore::spill() {
  if (!spill_file_) {
    const Path folder = std::filesystem::temp_directory_path();
    const Path description = fmt::format("the unpacked copy of {} in {} (TMPDIR chooses the folder)", name_, folder);
    std::string pattern = folder / "rtrain-XXXXXX";
    const int number = mkostemp(pattern.data(), O_CLOEXEC);
    if (number < 0) {
      fail_to_write(description, errno);
    }
    report_file_size_limit_as_error();
    spill_file_.emplace(number, description);
    unlink(pattern.c_str());
  }
  spill_file_->write(held_);
  spilled_bytes_ += held_.size();
  held_.clear();
}

void ByteStore::map(const Descriptor& file, size_t size) {
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (start == MAP_FAILED) {
    throw InputError("cannot map the {} MiB of {}: {}", size >> 20, name_, system_reason(errno));
  }
  mapped_ = {static_cast<char*>(start), size};
}

}  // namespace rtrain
