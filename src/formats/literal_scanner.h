#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>

#include "base/path.h"
#include "base/value.h"

namespace rtrain {

class InputStream;

// The tokens of a Python literal, read through a window that moves over the text.
class LiteralScanner {
 public:
  static constexpr int kEnd = -1;

  explicit LiteralScanner(const Path& file);
  LiteralScanner(std::string_view text, std::string name);
  ~LiteralScanner();

  const std::string& name() const { return name_; }
  int64_t line() const { return line_; }

  // Skips spaces and comments, and gives the byte after them without taking it.
  int next();
  // Both look at the byte that `next` gives.
  bool take(char expected);
  void expect(char expected);
  // Takes the name if it is next, and not just the start of a longer one.
  bool take_name(std::string_view name);

  // Takes np.NAME or numpy.NAME, and gives the name; empty if none of these is next.
  std::string_view take_numpy_name(std::initializer_list<std::string_view> names);
  // Takes the `, dtype=float32` of an array's repr, if it is next.
  void skip_dtype();

  bool at_string();
  // Whether the `(` that is next starts a tuple, rather than brackets around one value.
  bool at_tuple();

  // Adjacent strings are joined, as in Python.
  void read_string(std::string& text);
  void read_name(std::string& name);
  // Takes any of Python's notations. If the text is no number, the error says that a value was expected.
  Value read_number();

  [[noreturn]] void fail(std::string_view message) const;
  [[noreturn]] void fail_expecting(std::string_view expected);
  [[noreturn]] void fail_nesting() const;

 private:
  int peek(size_t ahead = 0) {
    return at_ + ahead < window_.size() || refill(ahead) ? static_cast<unsigned char>(window_[at_ + ahead]) : kEnd;
  }
  bool refill(size_t ahead);
  bool starts_with(std::string_view text);
  void skip_byte_order_mark();
  void skip_comment();
  size_t end_of_string_or_comment(size_t ahead);

  void read_quoted(std::string& text);
  void read_escape(std::string& text);
  char32_t read_hex(int digits);
  char32_t read_code_point(int digits);
  void check_text(std::string_view text) const;
  void check_length(std::string_view text) const;

  Value read_plain_number();
  Value read_digits();
  double read_float_argument();

  std::unique_ptr<InputStream> stream_;
  std::string name_;
  std::string buffer_;
  std::string_view window_;
  size_t at_ = 0;
  int64_t line_ = 1;
};

}  // namespace rtrain
