#include "formats/pending_folder.h"

#include <fcntl.h>
#include <sys/file.h>

#include <vector>

#include "base/error.h"
#include "formats/descriptor.h"

namespace rtrain {

void PendingFolder::check_is_free(const Path& folder) {
  if (std::filesystem::exists(folder) &&
      !(std::filesystem::is_directory(folder) && std::filesystem::is_empty(folder))) {
    throw InputError("{} exists already; name a new folder", folder);
  }
}

PendingFolder::PendingFolder(const Path& folder)
    : target_(std::filesystem::weakly_canonical(std::filesystem::absolute(folder))) {
  check_is_free(folder);
  if (!target_.has_filename()) {
    target_ = target_.parent_path();
  }
  temporary_ = target_.native() + ".rtrain.tmp";
  std::error_code error;
  std::filesystem::create_directories(temporary_, error);
  const int number = error ? -1 : open(temporary_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (number < 0) {
    fail_to_write(folder, error ? error.value() : errno);
  }
  lock_ = std::make_unique<Descriptor>(number, folder);
  if (flock(number, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw Error("another process is writing {}", folder);
  }
  for (const auto& leftover : std::filesystem::directory_iterator(temporary_)) {
    std::filesystem::remove_all(leftover);
  }
}

PendingFolder::~PendingFolder() {
  if (lock_) {
    std::error_code ignored;
    std::filesystem::remove_all(temporary_, ignored);
  }
}

// Not by copy_file, which would keep a read-only source's permissions and could not say which side failed.
void PendingFolder::copy_in(const Path& file, const Path& name) const {
  std::filesystem::create_directories((temporary_ / name).parent_path());
  const Descriptor source = Descriptor::for_reading(file);
  const Descriptor copy =
      Descriptor::for_writing(temporary_ / name, O_WRONLY | O_CREAT | O_TRUNC, lock_->name() / name);
  std::vector<char> buffer(1 << 20);
  while (const size_t count = source.read(buffer)) {
    copy.write({buffer.data(), count});
  }
  copy.sync();
}

std::string PendingFolder::without_temporary_name(std::string message) const {
  const std::string prefix = temporary_.native() + '/';
  for (size_t place = 0; (place = message.find(prefix, place)) != std::string::npos;) {
    message.erase(place, prefix.size());
  }
  return message;
}

void PendingFolder::commit() {
  // The system replaces only an empty folder.
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) {
    fail_to_write(lock_->name(), errno);
  }
  lock_.reset();
}

}  // namespace rtrain
