#include "formats/descriptor.h"

#include <fcntl.h>

#include <cerrno>
#include <csignal>

#include "base/error.h"
#include "base/input_files.h"

namespace rtrain {

void fail_to_read(const Path& name, int error_number) {
  throw InputError("cannot read {}: {}", name, system_reason(error_number));
}

void fail_to_write(const Path& name, int error_number) {
  throw Error("cannot write {}: {}", name, system_reason(error_number));
}

void report_file_size_limit_as_error() { std::signal(SIGXFSZ, SIG_IGN); }

void occupy_standard_streams() {
  for (const int number : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(number, F_GETFD) < 0) {
      // Takes the lowest free number. In the wrong direction, so that using the stream still fails.
      open("/dev/null", number == STDIN_FILENO ? O_WRONLY : O_RDONLY);
    }
  }
}

Descriptor Descriptor::for_reading(const Path& file) {
  const bool standard = file == "-";
  const int number = standard ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(file.c_str(), O_RDONLY | O_CLOEXEC);
  if (number < 0) {
    fail_to_read(file, errno);
  }
  note_input_file(standard ? "/dev/stdin" : file);
  return {number, standard ? "standard input" : file};
}

Descriptor Descriptor::for_writing(const Path& file, int flags, const Path& name) {
  report_file_size_limit_as_error();
  const int number = open(file.c_str(), flags | O_CLOEXEC, 0666);
  if (number < 0) {
    fail_to_write(name, errno);
  }
  return {number, name};
}

size_t Descriptor::read(std::span<char> target) const {
  while (true) {
    if (const ssize_t count = ::read(number_, target.data(), target.size()); count >= 0) {
      return count;
    }
    if (errno != EINTR) {
      fail_to_read(name_, errno);
    }
  }
}

void Descriptor::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    if (const ssize_t count = ::write(number_, bytes.data(), bytes.size()); count >= 0) {
      bytes.remove_prefix(count);
    } else if (errno != EINTR) {
      fail_to_write(name_, errno);
    }
  }
}

void Descriptor::sync() const {
  // EINVAL: some file systems cannot sync a folder.
  if (fsync(number_) != 0 && errno != EINVAL) {
    fail_to_write(name_, errno);
  }
}

}  // namespace rtrain
