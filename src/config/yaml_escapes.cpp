#include "config/yaml_escapes.h"

#include <fmt/format.h>

#include <charconv>
#include <cstdint>
#include <string_view>

#include "base/text.h"

namespace rtrain::config {
namespace {

constexpr size_t kShortEscape = 6;
constexpr size_t kLongEscape = 10;

// The number of a \uXXXX at the start of the text, or 0.
uint32_t code_unit(std::string_view text) {
  uint32_t unit = 0;
  const bool is_whole = text.size() >= kShortEscape && text.starts_with("\\u") &&
                        std::from_chars(text.data() + 2, text.data() + kShortEscape, unit, 16).ec == std::errc();
  return is_whole ? unit : 0;
}

}  // namespace

std::string YamlEscapes::prepare(std::string_view text) {
  std::string result;
  for (std::string_view rest = text; !rest.empty();) {
    const uint32_t high = code_unit(rest) - 0xd800;
    const uint32_t low = high < 0x400 ? code_unit(rest.substr(kShortEscape)) - 0xdc00 : 0x400;
    if (low < 0x400) {
      const std::string escape = fmt::format("\\U{:08x}", 0x10000 + (high << 10) + low);
      pairs_.emplace(escape, rest.substr(0, 2 * kShortEscape));
      result += escape;
      rest.remove_prefix(2 * kShortEscape);
    } else {
      result += rest.front();
      rest.remove_prefix(1);
    }
  }
  return result;
}

std::string YamlEscapes::mend(std::string_view scalar) const {
  std::string valid;
  std::string_view rest = scalar;
  for (size_t lone = find_invalid_utf8(rest); lone != std::string_view::npos; lone = find_invalid_utf8(rest)) {
    append_utf8(valid.append(rest.substr(0, lone)), static_cast<unsigned char>(rest[lone]));
    rest.remove_prefix(lone + 1);
  }
  valid += rest;
  // Outside double quotes an escape is plain text, which must stay as it was written.
  for (size_t at = valid.find("\\U"); at != std::string::npos; at = valid.find("\\U", at + 1)) {
    if (const auto pair = pairs_.find(valid.substr(at, kLongEscape)); pair != pairs_.end()) {
      valid.replace(at, kLongEscape, pair->second);
    }
  }
  return valid;
}

}  // namespace rtrain::config
