#pragma once

#include <unistd.h>

#include <cstddef>
#include <span>
#include <string_view>
#include <utility>

#include "base/path.h"

namespace rtrain {

// Owns an open file. `name` is only for messages.
class Descriptor {
 public:
  Descriptor(int number, Path name) : number_(number), name_(std::move(name)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(number_); }

  // "-" is standard input. Failing to open or read is an InputError; failing to write is an Error.
  static Descriptor for_reading(const Path& file);
  static Descriptor for_writing(const Path& file, int flags, const Path& name);

  int number() const { return number_; }
  const Path& name() const { return name_; }

  // Gives the number of bytes read, which is 0 only at the end.
  size_t read(std::span<char> target) const;
  void write(std::string_view bytes) const;
  void sync() const;

 private:
  int number_;
  Path name_;
};

// By default, a write beyond `ulimit -f` kills the process with a signal and no message.
void report_file_size_limit_as_error();

// A closed standard stream would leave its number to the next file that is opened, which would then get the log.
void occupy_standard_streams();

[[noreturn]] void fail_to_read(const Path& name, int error_number);
[[noreturn]] void fail_to_write(const Path& name, int error_number);

}  // namespace rtrain
