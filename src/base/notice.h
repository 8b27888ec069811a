#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

// Warnings of what may be meant. Each has an ID, by which the config's `silence_warnings` turns it off.
// Safe across threads.
namespace rtrain {

// The IDs that a config can name. docs/reference/config.md explains them.
std::vector<std::string> warning_ids();
void silence_warning(std::string_view id);

void write_warning_once(std::string_view id, std::string_view text);

// Prints a warning once a process for each ID and text, and ends it with how to silence it.
// Start the text with the key's place, from `Options::where`, and end it without a full stop.
template <typename... Args>
void warn_once(std::string_view id, fmt::format_string<Args...> format, Args&&... args) {
  write_warning_once(id, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace rtrain
