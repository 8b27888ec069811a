#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/path.h"
#include "base/value.h"

// Values in Python's notation. Nothing is ever executed. Every failure is an InputError with the file and line.
namespace rtrain {

struct LiteralSyntax {
  // Reads `EpochData(learningRate=0.1, error={})`, as in a learning_rate_file, as a dict of its arguments.
  bool epoch_data = false;
};

// Walks through a literal without keeping it, so a file of any size takes little memory:
//
//   reader.begin_dict();
//   while (reader.next_entry()) {
//     const std::string tag(reader.read_string());
//     reader.begin_list();
//     while (reader.next_item()) { ... }
//   }
//   reader.finish();
//
// A tuple counts as a list. Only `read_value` looks for repeated keys.
class LiteralReader {
 public:
  enum class Kind { none, boolean, number, string, list, dict };

  // A text file, as in text_file.h.
  explicit LiteralReader(const Path& file, LiteralSyntax syntax = {});
  // Text that outlives the reader; `name` is for messages.
  LiteralReader(std::string_view text, std::string name, LiteralSyntax syntax = {});
  ~LiteralReader();

  // What the next value is. Asking for another kind is an error.
  Kind peek();

  void begin_dict();
  // True if a key and its value are to be read next; false once the dict has ended.
  bool next_entry();
  void begin_list();
  bool next_item();

  // Valid until the next call on this reader.
  std::string_view read_string();
  double read_number();
  Value read_value();
  // Refuses any text after the value.
  void finish();

  // The line of the value that was last peeked at, begun or read.
  int64_t line() const;
  // "FILE:LINE"
  std::string where() const;

  template <typename... Args>
  [[nodiscard]] InputError error(fmt::format_string<Args...> format, Args&&... args) const {
    return InputError("{}: {}", where(), fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// "a string", "a list" ...
std::string_view name_of(LiteralReader::Kind kind);

Value read_literal_file(const Path& file, LiteralSyntax syntax = {});
Value parse_literal(std::string_view text, std::string name, LiteralSyntax syntax = {});

// These write what both Python and the reader above read back. Bytes that are not UTF-8 become U+FFFD.
std::string string_literal(std::string_view text);
// The shortest digits that give the same number; float('inf') and the like where there are none.
std::string float_literal(double number);
std::string float_literal(float number);
// One line. An Array becomes nested lists.
std::string to_literal(const Value& value);

}  // namespace rtrain
