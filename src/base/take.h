#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>

// A take_ function removes what it finds from the start of the text.
namespace rtrain {

inline bool take_prefix(std::string_view& text, std::string_view prefix) {
  const bool found = text.starts_with(prefix);
  text.remove_prefix(found ? prefix.size() : 0);
  return found;
}

// The number after `lead`.
inline std::optional<int64_t> take_number(std::string_view& text, std::string_view lead = {}) {
  if (!take_prefix(text, lead)) {
    return std::nullopt;
  }
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  text.remove_prefix(end - text.data());
  return error == std::errc() ? std::optional(number) : std::nullopt;
}

// Nothing unless the whole text is a number.
inline std::optional<int64_t> parse_integer(std::string_view text) {
  const std::optional<int64_t> number = take_number(text);
  return text.empty() ? number : std::nullopt;
}

}  // namespace rtrain
