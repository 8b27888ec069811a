#include "formats/text_file.h"

#include <algorithm>

#include "base/error.h"
#include "base/input_limits.h"
#include "base/text.h"
#include "formats/input_stream.h"
#include "formats/pickle.h"

namespace rtrain {
namespace {

std::string_view without_byte_order_mark(std::string_view bytes) {
  return bytes.substr(bytes.starts_with("\xef\xbb\xbf") ? 3 : 0);
}

std::string_view hint_for_other_encoding(std::string_view text) {
  return text.starts_with("\x1f\x8b")                                   ? "a gzipped file's name must end in .gz"
         : text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff") ? "the file is UTF-16; save it as UTF-8"
                                                                        : "save the file as UTF-8";
}

void require_utf8(std::string_view text, const Path& file) {
  if (const size_t offset = find_invalid_utf8(text); offset != std::string_view::npos) {
    throw InputError("{}:{}: the byte 0x{:02x} is not UTF-8; {}", file,
                     std::ranges::count(text.substr(0, offset), '\n') + 1, static_cast<unsigned char>(text[offset]),
                     hint_for_other_encoding(text));
  }
}

std::vector<size_t> find_line_starts(std::string_view text, const Path& file) {
  std::vector<size_t> starts{0};
  for (size_t start = 0; start < text.size(); start = starts.back()) {
    const std::string_view ahead = text.substr(start, limits::kLineBytes + 1);
    const size_t length = std::min(ahead.find('\n'), ahead.size());
    if (length > limits::kLineBytes) {
      throw InputError("{}:{}: the line is longer than the limit of {} MiB", file, starts.size(),
                       limits::kLineBytes >> 20);
    }
    starts.push_back(std::min(start + length + 1, text.size()));
  }
  starts.shrink_to_fit();
  return starts;
}

std::vector<std::string> read_pickled_tags(const Path& file) {
  const Value list = read_pickle_file(file);
  if (!list.is_list()) {
    throw InputError("{}: expected a list of tags, found {}", file, list.kind());
  }
  std::vector<std::string> tags;
  for (const Value& tag : list.as_list()) {
    if (!tag.is_string()) {
      throw InputError("{}: item {} of the list of tags is {}, not a string", file, tags.size(), tag.kind());
    }
    tags.push_back(tag.as_string());
  }
  return tags;
}

}  // namespace

LineFile::LineFile(const Path& file)
    : path_(file),
      bytes_(std::make_shared<const FileBytes>(file)),
      text_(without_byte_order_mark(bytes_->view())),
      starts_(find_line_starts(text_, bytes_->name())) {
  require_utf8(text_, bytes_->name());
  if (size() == 1 && !text_.ends_with('\n') && (*this)[0].find('\r') != std::string_view::npos) {
    throw InputError("{}: its lines end in CR alone; save it with LF or CRLF", bytes_->name());
  }
}

std::string_view LineFile::operator[](int64_t index) const {
  std::string_view line = text_.substr(starts_[index], starts_[index + 1] - starts_[index]);
  for (const char end : {'\n', '\r'}) {
    line.remove_suffix(line.ends_with(end) ? 1 : 0);
  }
  return line;
}

std::string read_text(const Path& file) {
  const FileBytes bytes(file);
  const std::string_view text = without_byte_order_mark(bytes.view());
  require_utf8(text, bytes.name());
  return std::string(text);
}

std::vector<std::string> read_tag_list(const Path& file) {
  if (is_pickle_name(file)) {
    return read_pickled_tags(file);
  }
  const LineFile lines(file);
  std::vector<std::string> tags;
  for (int64_t i = 0; i < lines.size(); ++i) {
    if (!lines[i].empty()) {
      tags.emplace_back(lines[i]);
    }
  }
  return tags;
}

}  // namespace rtrain
