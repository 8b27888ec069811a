#include "base/log.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <ctime>
#include <mutex>
#include <string>

#include "base/error.h"
#include "base/text.h"

namespace rtrain::log {
namespace {

constexpr std::string_view kEraseLine = "\r\033[K";

struct Sinks {
  std::mutex mutex;
  Level terminal_level = Level::info;
  std::string status_line;
  int file = -1;
};

Sinks& sinks() {
  static auto* instance = new Sinks;  // Never destroyed: threads may log while the process exits.
  return *instance;
}

// A log that cannot be written must not end a run.
void put(int descriptor, std::string_view text) {
  [[maybe_unused]] const ssize_t written = ::write(descriptor, text.data(), text.size());
}

std::string local_time() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%F %T", localtime_r(&now, &parts))};
}

// Tags and labels come from files, and must neither steer the terminal nor pass for lines of the log. Only `info` has
// tables; other messages go on in indented lines.
std::string printable(Level level, std::string_view message) {
  std::string text;
  for (size_t end = message.find('\n'); end != std::string_view::npos; end = message.find('\n')) {
    text += excerpt(message.substr(0, end), end);
    message.remove_prefix(end + 1);
    text += level == Level::info || message.starts_with("  ") ? "\n" : level == Level::error ? "\n  " : "\\x0a";
  }
  return text + excerpt(message, message.size());
}

}  // namespace

void write(Level level, std::string_view raw_message) {
  const std::string message = printable(level, raw_message);
  const std::string_view prefix = level == Level::warning ? "warning: " : level == Level::error ? "error: " : "";
  Sinks& out = sinks();
  const std::scoped_lock lock(out.mutex);
  if (level >= out.terminal_level) {
    const std::string_view erase = out.status_line.empty() ? "" : kEraseLine;
    put(STDERR_FILENO, fmt::format("{}{}{}\n{}", erase, prefix, message, out.status_line));
  }
  if (out.file >= 0) {
    put(out.file, fmt::format("{} {}{}\n", local_time(), prefix, message));
  }
}

void copy_to_file(const Path& file) {
  const int descriptor = ::open(file.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (descriptor < 0) {
    throw Error("cannot write {}: {}", file, system_reason(errno));
  }
  const std::scoped_lock lock(sinks().mutex);
  if (const int previous = std::exchange(sinks().file, descriptor); previous >= 0) {
    ::close(previous);
  }
}

void set_terminal_level(Level level) {
  const std::scoped_lock lock(sinks().mutex);
  sinks().terminal_level = level;
}

void set_status_line(std::string_view line) {
  const std::scoped_lock lock(sinks().mutex);
  if (line != sinks().status_line) {
    sinks().status_line = line;
    put(STDERR_FILENO, fmt::format("{}{}", kEraseLine, line));
  }
}

}  // namespace rtrain::log
