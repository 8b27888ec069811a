#include "formats/pickle_text.h"

#include <charconv>

#include "base/error.h"
#include "base/take.h"
#include "base/text.h"

namespace rtrain {
namespace {

[[noreturn]] void fail_as_malformed(std::string_view text) {
  throw InputError("the pickle is damaged: cannot read '{}'", excerpt(text));
}

char32_t take_hex_digits(std::string_view& text, size_t count) {
  const std::string_view digits = text.substr(0, count);
  uint32_t number = 0;
  const char* end = std::from_chars(digits.begin(), digits.end(), number, 16).ptr;
  if (digits.size() < count || end != digits.end() || number > 0x10ffff || (number >= 0xd800 && number < 0xe000)) {
    fail_as_malformed(digits);
  }
  text.remove_prefix(count);
  return number;
}

char take_byte(std::string_view& text) {
  const char byte = text.front();
  text.remove_prefix(1);
  return byte;
}

}  // namespace

PickleObject pickled_number(std::string_view line, bool is_float) {
  using Kind = PickleObject::Kind;
  if (!is_float) {
    line.remove_suffix(line.ends_with('L') ? 1 : 0);
    if (const std::optional<int64_t> integer = parse_integer(line)) {
      return {.kind = line == "00" || line == "01" ? Kind::boolean : Kind::integer, .integer = *integer};
    }
  }
  // An integer that does not fit 64 bits becomes a float too.
  double real = 0;
  if (const auto [end, error] = std::from_chars(line.begin(), line.end(), real);
      error != std::errc() || end != line.end()) {
    fail_as_malformed(line);
  }
  return {.kind = Kind::real, .real = real};
}

std::string pickled_quoted_string(std::string_view line) {
  if (line.size() < 2 || line.front() != line.back() || (line.front() != '\'' && line.front() != '"')) {
    fail_as_malformed(line);
  }
  std::string bytes;
  for (std::string_view rest = line.substr(1, line.size() - 2); !rest.empty();) {
    if (take_prefix(rest, "\\x")) {
      bytes += char(take_hex_digits(rest, 2));
    } else if (rest.size() > 1 && take_prefix(rest, "\\")) {
      const char letter = take_byte(rest);
      bytes += letter == 'n' ? '\n' : letter == 'r' ? '\r' : letter == 't' ? '\t' : letter;
    } else {
      bytes += take_byte(rest);
    }
  }
  return bytes;
}

std::string pickled_unicode(std::string_view line) {
  std::string text;
  while (!line.empty()) {
    append_utf8(text, take_prefix(line, "\\u")   ? take_hex_digits(line, 4)
                      : take_prefix(line, "\\U") ? take_hex_digits(line, 8)
                                                 : char32_t(uint8_t(take_byte(line))));
  }
  return text;
}

}  // namespace rtrain
