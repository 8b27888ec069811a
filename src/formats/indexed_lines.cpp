#include "formats/indexed_lines.h"

#include <algorithm>
#include <span>

#include "base/input_limits.h"
#include "base/text.h"
#include "formats/line_scanner.h"

namespace rtrain {
namespace {

constexpr int64_t kLinesPerOffset = 32;
constexpr size_t kManySpaces = 31;
static_assert(limits::kLineBytes + 1 < 1 << 27);

}  // namespace

IndexedLines::IndexedLines(const Path& file, size_t heap_bytes) : path_(name_for_messages(file)) {
  const auto add_line = [this](std::string_view line, int64_t offset) { add(line, offset); };
  if (is_large_plain_file(file, heap_bytes)) {
    file_ = std::make_unique<const WatchedFile>(file);
    stamp_ = file_->stamp();
    scan_lines(file, add_line);
    file_->require_unchanged();
    return;
  }
  stamp_ = FileStamp::of(file);
  LineScanner scanner(file, add_line);
  copy_ = std::make_unique<const FileBytes>(file, heap_bytes, [&](std::string_view block) { scanner.feed(block); });
  scanner.finish();
}

IndexedLines::IndexedLines(const Path& file, std::string text)
    : path_(file), made_(std::move(text)), stamp_(FileStamp::of(file)) {
  LineScanner scanner(file, [this](std::string_view line, int64_t offset) { add(line, offset); });
  scanner.feed(made_);
  scanner.finish();
}

void IndexedLines::add(std::string_view line, int64_t offset) {
  if (size() % kLinesPerOffset == 0) {
    offsets_.push_back(offset);
  }
  entries_.push_back({uint32_t(line.size()), uint32_t(std::min(line.size() - trim(line).size(), kManySpaces))});
  digest_.add(without_line_end(line));
}

std::string IndexedLines::operator[](int64_t index) const {
  int64_t offset = offsets_[index / kLinesPerOffset];
  for (int64_t before = index - index % kLinesPerOffset; before < index; ++before) {
    offset += entries_[before].bytes;
  }
  const size_t bytes = entries_[index].bytes;
  if (!file_) {
    return std::string(without_line_end((copy_ ? copy_->view() : std::string_view(made_)).substr(offset, bytes)));
  }
  return file_->checked([&] {
    std::string line(bytes, '\0');
    file_->bytes().read(offset, std::as_writable_bytes(std::span(line)));
    // The samples that are compared may miss a change, and those who get the line rely on this.
    if (find_invalid_utf8(line) != std::string::npos || (index + 1 < size() && !line.ends_with('\n'))) {
      fail_as_changed(path_);
    }
    line.resize(without_line_end(line).size());
    return line;
  });
}

int64_t IndexedLines::trimmed_size(int64_t index) const {
  const Entry entry = entries_[index];
  return entry.spaces < kManySpaces ? entry.bytes - entry.spaces : std::ssize(trim((*this)[index]));
}

}  // namespace rtrain
