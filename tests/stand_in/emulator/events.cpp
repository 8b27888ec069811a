#include "stand_in/emulator/events.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <system_error>

namespace rtrain::emulator {
namespace {

// In the order of Event.
constexpr std::array kEventNames{"launch", "wait", "copy"};

std::atomic<int64_t> launches = 0;
std::atomic<bool> failed = false;

// Read each time, so that a test can begin a log of its own.
const char* log_file() { return std::getenv("RTRAIN_DEVICE_LOG"); }

// With one write, so that the lines of several threads and processes do not mix.
void append_to_log(const std::string& line) {
  const int file = open(log_file(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (file < 0 || write(file, line.data(), line.size()) < 0 || close(file) != 0) {
    throw std::system_error(errno, std::generic_category(), fmt::format("RTRAIN_DEVICE_LOG={}", log_file()));
  }
}

}  // namespace

void record(Event event, std::string_view subject) {
  launches += event == Event::launch ? 1 : 0;
  if (log_is_wanted()) {
    append_to_log(fmt::format("{} {}\n", kEventNames.at(static_cast<size_t>(event)), subject));
  }
}

bool log_is_wanted() { return log_file() != nullptr && *log_file() != '\0'; }

int64_t launches_so_far() { return launches; }

void fail_device(std::string_view reason) {
  if (!failed.exchange(true)) {
    fmt::print(stderr, "{}\n", reason);
  }
}

bool device_has_failed() { return failed; }

}  // namespace rtrain::emulator
