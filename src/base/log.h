#pragma once

#include <fmt/format.h>

#include <string_view>
#include <utility>

#include "base/path.h"

// Lines for standard error and the run's log file. Safe across threads.
namespace rtrain::log {

enum class Level { detail, info, warning, error };

void write(Level level, std::string_view message);

// Also appends every line, with its time, to this file.
void copy_to_file(const Path& file);

// Lines below this level stay off standard error; the default is `info`.
void set_terminal_level(Level level);

// Draws a line that the next one replaces, such as a progress bar; an empty one removes it.
void set_status_line(std::string_view line);

template <typename... Args>
void detail(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::detail, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::info, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void warning(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::warning, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace rtrain::log
