#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "base/path.h"

namespace rtrain {

// Cuts a text that comes in blocks into lines, and holds it to the rules of text_file.h as it comes.
class LineScanner {
 public:
  // Gets each line with its end, and where in the file it starts.
  using Visitor = std::function<void(std::string_view line, int64_t offset)>;

  LineScanner(const Path& file, Visitor visit);

  // The first block must be long enough to tell what kind of file it is.
  void feed(std::string_view block);
  void finish();

 private:
  void check_length(size_t bytes) const;
  void give(std::string_view line);

  Path name_;
  Visitor visit_;
  bool has_started_ = false;
  // The start of a line that the next block goes on with.
  std::string unfinished_;
  int64_t lines_ = 0;
  int64_t offset_ = 0;
};

// Scans a file without keeping it.
void scan_lines(const Path& file, const LineScanner::Visitor& visit);

std::string_view without_line_end(std::string_view line);
std::string_view without_byte_order_mark(std::string_view text);

// Throws an InputError that says what the bytes are, if their start shows that they are no plain text.
void require_plain_text(std::string_view bytes, const Path& name);
// Throws an InputError with the line of the first byte that is not UTF-8.
void require_utf8(std::string_view text, const Path& name, int64_t first_line = 1);

}  // namespace rtrain
