#include "formats/line_scanner.h"

#include <algorithm>
#include <utility>

#include "base/content_kind.h"
#include "base/error.h"
#include "base/input_limits.h"
#include "base/take.h"
#include "base/text.h"
#include "formats/input_stream.h"

namespace rtrain {

LineScanner::LineScanner(const Path& file, Visitor visit) : name_(name_for_messages(file)), visit_(std::move(visit)) {}

void LineScanner::feed(std::string_view block) {
  if (!std::exchange(has_started_, true)) {
    require_plain_text(block, name_);
    offset_ = std::ssize(block) - std::ssize(without_byte_order_mark(block));
    block.remove_prefix(offset_);
  }
  while (!block.empty()) {
    const std::string_view ahead = block.substr(0, limits::kLineBytes + 1);
    const size_t length = std::min(ahead.find('\n'), ahead.size());
    check_length(unfinished_.size() + length);
    if (length == block.size()) {
      unfinished_ += block;
      return;
    }
    const std::string_view part = block.substr(0, length + 1);
    give(unfinished_.empty() ? part : unfinished_.append(part));
    unfinished_.clear();
    block.remove_prefix(part.size());
  }
}

void LineScanner::finish() {
  if (lines_ == 0 && without_line_end(unfinished_).find('\r') != std::string_view::npos) {
    throw InputError("{}: its lines end in CR alone; save it with LF or CRLF", name_);
  }
  if (!unfinished_.empty()) {
    give(unfinished_);
  }
}

void LineScanner::check_length(size_t bytes) const {
  if (bytes > limits::kLineBytes) {
    throw InputError("{}:{}: the line is longer than the limit of {} MiB", name_, lines_ + 1, limits::kLineBytes >> 20);
  }
}

void LineScanner::give(std::string_view line) {
  require_utf8(line, name_, ++lines_);
  visit_(line, offset_);
  offset_ += std::ssize(line);
}

void scan_lines(const Path& file, const LineScanner::Visitor& visit) {
  LineScanner scanner(file, visit);
  InputStream(file).for_each_block([&](std::string_view block) { scanner.feed(block); });
  scanner.finish();
}

std::string_view without_line_end(std::string_view line) {
  for (const char end : {'\n', '\r'}) {
    line.remove_suffix(line.ends_with(end) ? 1 : 0);
  }
  return line;
}

std::string_view without_byte_order_mark(std::string_view text) {
  take_prefix(text, "\xef\xbb\xbf");
  return text;
}

void require_plain_text(std::string_view bytes, const Path& name) {
  refuse_known_kind(bytes, name.native(), "UTF-8 text");
  if (is_bliss_corpus(bytes)) {
    throw InputError("{}: it is a Bliss XML corpus, which only BlissDataset and LmDataset read", name);
  }
}

void require_utf8(std::string_view text, const Path& name, int64_t first_line) {
  if (const size_t offset = find_invalid_utf8(text); offset != std::string_view::npos) {
    const bool is_binary = text.find('\0') != std::string_view::npos;
    throw InputError("{}:{}: the byte 0x{:02x} is not UTF-8; {}", name,
                     first_line + std::ranges::count(text.substr(0, offset), '\n'),
                     static_cast<unsigned char>(text[offset]),
                     is_binary ? "the file is binary, not text" : "save the file as UTF-8");
  }
}

}  // namespace rtrain
