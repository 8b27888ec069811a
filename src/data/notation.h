#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/take.h"

// The small notations inside dataset options, such as "laplace:.1000:2" and "1-5".
namespace rtrain {

inline std::vector<std::string_view> split_at(std::string_view text, std::string_view separator) {
  std::vector<std::string_view> parts;
  for (size_t end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + separator.size());
  }
  parts.push_back(text);
  return parts;
}

// Nothing unless the whole text is a number of at least 1.
inline std::optional<int64_t> parse_count(std::string_view text) {
  const std::optional<int64_t> count = parse_integer(text);
  return count && *count >= 1 ? count : std::nullopt;
}

}  // namespace rtrain
