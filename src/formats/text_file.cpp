#include "formats/text_file.h"

#include "base/error.h"
#include "formats/input_stream.h"
#include "formats/line_scanner.h"
#include "formats/pickle.h"

namespace rtrain {
namespace {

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

LineFile::LineFile(const Path& file) : path_(file), starts_{0} {
  LineScanner scanner(file, [&](std::string_view line, int64_t) { starts_.push_back(starts_.back() + line.size()); });
  bytes_ = std::make_shared<const FileBytes>(file, kHeapBytes, [&](std::string_view block) { scanner.feed(block); });
  scanner.finish();
  starts_.shrink_to_fit();
  text_ = without_byte_order_mark(bytes_->view());
}

std::string_view LineFile::operator[](int64_t index) const {
  return without_line_end(text_.substr(starts_[index], starts_[index + 1] - starts_[index]));
}

std::string read_text(const Path& file) {
  const FileBytes bytes(file);
  require_plain_text(bytes.view(), bytes.name());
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
