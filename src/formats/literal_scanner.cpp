#include "formats/literal_scanner.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "base/content_kind.h"
#include "base/error.h"
#include "base/input_limits.h"
#include "base/text.h"
#include "formats/input_stream.h"
#include "formats/line_scanner.h"

namespace rtrain {
namespace {

constexpr size_t kScanBytes = size_t{64} << 10;
constexpr size_t kLongestToken = 1000;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

bool is_quote(int c) { return c == '\'' || c == '"'; }
bool is_digit(int c) { return c >= '0' && c <= '9'; }
bool is_octal(int c) { return c >= '0' && c <= '7'; }
bool is_name_part(int c) { return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool is_high_surrogate(char32_t c) { return c >= 0xd800 && c <= 0xdbff; }
bool is_low_surrogate(char32_t c) { return c >= 0xdc00 && c <= 0xdfff; }

// A repr has the fewest digits that lead back to the number in its own precision.
double nearest_float16(double number) {
  constexpr int kFractionBits = 10;
  constexpr int kLeastExponent = -14;
  if (number == 0 || !std::isfinite(number)) {
    return number;
  }
  const double step = std::ldexp(1.0, std::max(std::ilogb(number), kLeastExponent) - kFractionBits);
  return std::nearbyint(number / step) * step;
}

}  // namespace

LiteralScanner::LiteralScanner(const Path& file)
    : stream_(std::make_unique<InputStream>(file)), name_(stream_->name()) {
  peek(kTellingBytes);
  require_plain_text(window_, name_);
  skip_byte_order_mark();
}

LiteralScanner::LiteralScanner(std::string_view text, std::string name) : name_(std::move(name)), window_(text) {
  require_plain_text(window_, name_);
  skip_byte_order_mark();
}

LiteralScanner::~LiteralScanner() = default;

bool LiteralScanner::refill(size_t ahead) {
  if (!stream_) {
    return false;
  }
  buffer_.erase(0, at_);
  at_ = 0;
  while (stream_ && buffer_.size() <= ahead) {
    const size_t kept = buffer_.size();
    buffer_.resize(kept + kScanBytes);
    const size_t count = stream_->read(std::span(buffer_).subspan(kept));
    buffer_.resize(kept + count);
    if (count == 0) {
      stream_.reset();
    }
  }
  window_ = buffer_;
  return ahead < window_.size();
}

bool LiteralScanner::starts_with(std::string_view text) {
  peek(text.size());
  return window_.substr(at_).starts_with(text);
}

void LiteralScanner::skip_byte_order_mark() { at_ += starts_with("\xef\xbb\xbf") ? 3 : 0; }

int LiteralScanner::next() {
  while (true) {
    const int c = peek();
    if (c == '#') {
      skip_comment();
    } else if (c == ' ' || (c >= '\t' && c <= '\r')) {
      line_ += c == '\n' ? 1 : 0;
      ++at_;
    } else {
      return c;
    }
  }
}

void LiteralScanner::skip_comment() {
  const size_t length = end_of_string_or_comment(0);
  check_text(window_.substr(at_, length));
  at_ += length;
}

bool LiteralScanner::take(char expected) {
  const bool found = next() == expected;
  at_ += found ? 1 : 0;
  return found;
}

void LiteralScanner::expect(char expected) {
  if (!take(expected)) {
    fail_expecting(fmt::format("'{}'", expected));
  }
}

bool LiteralScanner::take_name(std::string_view name) {
  const bool found = next() == name.front() && starts_with(name) && !is_name_part(peek(name.size()));
  at_ += found ? name.size() : 0;
  return found;
}

std::string_view LiteralScanner::take_numpy_name(std::initializer_list<std::string_view> names) {
  next();
  const size_t module = starts_with("np.") ? 3 : starts_with("numpy.") ? 6 : 0;
  for (const std::string_view name : names) {
    // The repr of an array has no module.
    if ((module > 0 || name == "array") && !is_name_part(peek(module + name.size())) &&
        window_.substr(at_ + module).starts_with(name)) {
      at_ += module + name.size();
      return name;
    }
  }
  return {};
}

void LiteralScanner::skip_dtype() {
  if (!take(',')) {
    return;
  }
  if (!take_name("dtype")) {
    fail_expecting("dtype");
  }
  expect('=');
  std::string name;
  if (at_string()) {
    read_string(name);
    return;
  }
  do {
    read_name(name);
  } while (take('.'));
}

void LiteralScanner::read_name(std::string& name) {
  name.clear();
  for (next(); is_name_part(peek()) && name.size() < kLongestToken; ++at_) {
    name += char(peek());
  }
  if (name.empty() || is_digit(name.front())) {
    fail_expecting("the name of an argument");
  }
}

// The distance to the closing quote or the line end of what starts `ahead` bytes from here.
size_t LiteralScanner::end_of_string_or_comment(size_t ahead) {
  const int closer = peek(ahead) == '#' ? '\n' : peek(ahead);
  for (int c = peek(++ahead); c != closer && c != kEnd && ahead <= limits::kLineBytes; c = peek(++ahead)) {
    ahead += c == '\\' && closer != '\n' ? 1 : 0;
  }
  return ahead;
}

bool LiteralScanner::at_tuple() {
  int depth = 0;
  bool empty = true;
  // If the first item is longer than the limit, we assume that the brackets only enclose the file's content.
  for (size_t ahead = 1; ahead <= limits::kLineBytes; ++ahead) {
    const int c = peek(ahead);
    if (c == kEnd || (depth == 0 && (c == ',' || c == ')'))) {
      return c == ',' || empty;
    }
    if (is_quote(c) || c == '#') {
      ahead = end_of_string_or_comment(ahead);
    } else if (c == '(' || c == '[' || c == '{') {
      if (++depth > limits::kNesting) {
        fail_nesting();
      }
    } else if (c == ')' || c == ']' || c == '}') {
      --depth;
    }
    empty = empty && (c <= ' ' || c == '#');
  }
  return false;
}

bool LiteralScanner::at_string() {
  const int c = next();
  return is_quote(c) || ((c == 'u' || c == 'U') && is_quote(peek(1)));
}

void LiteralScanner::read_string(std::string& text) {
  text.clear();
  while (at_string()) {
    at_ += is_quote(peek()) ? 0 : 1;
    read_quoted(text);
  }
}

void LiteralScanner::read_quoted(std::string& text) {
  const int quote = peek();
  if (peek(1) == quote && peek(2) == quote) {
    fail("strings in triple quotes are not supported; use ' or \"");
  }
  ++at_;
  const size_t start = text.size();
  unsigned char all_bits = 0;
  for (int c = peek(); c != quote; c = peek()) {
    if (c == kEnd || c == '\n') {
      fail(fmt::format("the string '{}' is not closed in its line", excerpt(std::string_view(text).substr(start), 30)));
    }
    if (c == '\\') {
      read_escape(text);
    } else {
      const std::string_view rest = window_.substr(at_);
      size_t length = 0;
      for (; length < rest.size() && rest[length] != quote && rest[length] != '\\' && rest[length] != '\n'; ++length) {
        all_bits |= rest[length];
      }
      text += rest.substr(0, length);
      at_ += length;
    }
    check_length(text);
  }
  ++at_;
  if (all_bits >= 0x80) {
    check_text(std::string_view(text).substr(start));
  }
}

void LiteralScanner::read_escape(std::string& text) {
  constexpr std::string_view kLetters = "\\'\"/abfnrtv";
  constexpr std::string_view kMeanings = "\\'\"/\a\b\f\n\r\t\v";
  ++at_;
  const int c = peek();
  if (const size_t index = kLetters.find(char(c)); index != std::string_view::npos) {
    text += kMeanings[index];
    ++at_;
  } else if (c == '\n' || starts_with("\r\n")) {
    at_ += c == '\n' ? 1 : 2;
    ++line_;
  } else if (c == 'x' || c == 'u' || c == 'U') {
    ++at_;
    append_utf8(text, read_code_point(c == 'x' ? 2 : c == 'u' ? 4 : 8));
  } else if (is_octal(c)) {
    char32_t code_point = 0;
    for (int digits = 0; digits < 3 && is_octal(peek()); ++digits, ++at_) {
      code_point = code_point * 8 + (peek() - '0');
    }
    append_utf8(text, code_point);
  } else {
    text += '\\';
  }
}

char32_t LiteralScanner::read_hex(int digits) {
  peek(digits);
  const std::string_view token = window_.substr(at_, digits);
  uint32_t number = 0;
  if (std::from_chars(token.begin(), token.end(), number, 16).ptr - token.begin() != digits) {
    fail_expecting(fmt::format("{} hexadecimal digits after the backslash", digits));
  }
  at_ += digits;
  return number;
}

char32_t LiteralScanner::read_code_point(int digits) {
  const char32_t first = read_hex(digits);
  if (is_high_surrogate(first) && digits == 4 && starts_with("\\u")) {
    at_ += 2;
    if (const char32_t second = read_hex(4); is_low_surrogate(second)) {
      return 0x10000 + ((first - 0xd800) << 10) + (second - 0xdc00);
    }
  }
  if (is_high_surrogate(first) || is_low_surrogate(first) || first > 0x10ffff) {
    fail(fmt::format("the escape for U+{:04X} names no character", uint32_t{first}));
  }
  return first;
}

void LiteralScanner::check_length(std::string_view text) const {
  if (text.size() > limits::kLineBytes) {
    fail(fmt::format("a string or comment is longer than the limit of {} MiB", limits::kLineBytes >> 20));
  }
}

void LiteralScanner::check_text(std::string_view text) const {
  check_length(text);
  if (const size_t offset = find_invalid_utf8(text); offset != std::string_view::npos) {
    fail(fmt::format("the byte 0x{:02x} is not UTF-8; save the file as UTF-8", uint8_t(text[offset])));
  }
}

Value LiteralScanner::read_number() {
  const std::string_view type = take_numpy_name({"float16", "float32", "float64"});
  if (type.empty()) {
    return read_plain_number();
  }
  expect('(');
  const double number = read_plain_number().as_number();
  expect(')');
  return type == "float16" ? nearest_float16(number) : type == "float32" ? double(float(number)) : number;
}

Value LiteralScanner::read_plain_number() {
  const bool negative = take('-');
  if (!negative) {
    take('+');
  }
  Value number = take_name("inf")     ? Value(kInfinity)
                 : take_name("nan")   ? Value(kNan)
                 : take_name("float") ? Value(read_float_argument())
                                      : read_digits();
  if (negative) {
    number = number.is_int() ? Value(-number.as_int()) : Value(-number.as_number());
  }
  return number;
}

double LiteralScanner::read_float_argument() {
  expect('(');
  std::string word;
  read_string(word);
  if (word != "inf" && word != "-inf" && word != "nan") {
    fail("float() may only hold 'inf', '-inf' or 'nan'; write other numbers as they are");
  }
  expect(')');
  return word == "nan" ? kNan : word == "inf" ? kInfinity : -kInfinity;
}

Value LiteralScanner::read_digits() {
  if (!is_digit(next()) && peek() != '.') {
    fail_expecting("a value");
  }
  size_t length = 0;
  bool whole = true;
  for (int c = peek(); length < kLongestToken; c = peek(++length)) {
    const bool exponent_sign = (c == '-' || c == '+') && (peek(length - 1) == 'e' || peek(length - 1) == 'E');
    if (!is_name_part(c) && c != '.' && !exponent_sign) {
      break;
    }
    whole = whole && is_digit(c);
  }
  const std::string_view token = window_.substr(at_, length);
  if (int64_t integer = 0; whole && std::from_chars(token.begin(), token.end(), integer).ec == std::errc()) {
    at_ += length;
    return integer;
  }
  double real = 0;
  const auto [end, error] = std::from_chars(token.begin(), token.end(), real);
  if (end != token.end()) {
    fail_expecting("a decimal number");
  }
  at_ += length;
  // Out of range, Python gives infinity or zero, and so does strtod.
  return error == std::errc() ? real : std::strtod(std::string(token).c_str(), nullptr);
}

void LiteralScanner::fail(std::string_view message) const { throw InputError("{}:{}: {}", name_, line_, message); }

void LiteralScanner::fail_expecting(std::string_view expected) {
  constexpr size_t kShownBytes = 30;
  if (peek() == kEnd) {
    fail(fmt::format("expected {}, but the text ends; is the file cut off?", expected));
  }
  peek(kShownBytes);
  const std::string_view rest = window_.substr(at_, kShownBytes + 1);
  if (find_invalid_utf8(rest) == 0) {
    check_text(rest);
  }
  fail(fmt::format("expected {}, found `{}`", expected,
                   excerpt(rest.substr(0, rest.find_first_of("\r\n")), kShownBytes)));
}

void LiteralScanner::fail_nesting() const {
  fail(fmt::format("brackets are nested deeper than the limit of {}", limits::kNesting));
}

}  // namespace rtrain
