#include "data/corpus_lines.h"

#include <algorithm>

#include "base/notice.h"
#include "formats/bliss.h"

namespace rtrain {

namespace {

std::string texts_of_bliss_corpus(const Path& file) {
  std::string lines;
  scan_bliss(file, [&](const BlissSegment& segment) { lines += segment.orth ? *segment.orth + "\n" : ""; });
  return lines;
}

}  // namespace

CorpusLines::CorpusLines(const std::vector<Path>& files, bool skip_empty, bool takes_bliss) {
  for (const Path& path : files) {
    File& file = *files_.emplace_back(std::make_unique<File>(
        File{takes_bliss && is_bliss_file(path) ? IndexedLines(path, texts_of_bliss_corpus(path))
                                                : IndexedLines(path, kHeapBytes / files.size())}));
    int64_t kept = 0;
    bool has_text = false;
    for (int64_t line = 0; line < file.lines.size(); ++line) {
      const bool is_empty = file.lines.trimmed_size(line) == 0;
      has_text = has_text || !is_empty;
      if (skip_empty && is_empty) {
        file.skipped.push_back(kept);
      } else {
        ++kept;
      }
    }
    // Empty lines at a file's end shift nothing.
    file.skipped.erase(std::ranges::lower_bound(file.skipped, kept), file.skipped.end());
    file_starts_.push_back(size() + kept);
    if (!has_text) {
      blank_files_.push_back(path);
    }
  }
}

std::pair<const IndexedLines&, int64_t> CorpusLines::locate(int64_t index) const {
  const size_t number = std::ranges::upper_bound(file_starts_, index) - file_starts_.begin() - 1;
  const File& file = *files_[number];
  const int64_t inner = index - file_starts_[number];
  return {file.lines, inner + (std::ranges::upper_bound(file.skipped, inner) - file.skipped.begin())};
}

std::string CorpusLines::operator[](int64_t index) const {
  const auto [lines, line] = locate(index);
  return lines[line];
}

int64_t CorpusLines::trimmed_size(int64_t index) const {
  const auto [lines, line] = locate(index);
  return lines.trimmed_size(line);
}

std::string CorpusLines::where(int64_t index) const {
  const auto [lines, line] = locate(index);
  return fmt::format("{}:{}", lines.path(), line + 1);
}

void CorpusLines::warn_of_blank_files() const {
  for (const Path& file : blank_files_) {
    warn_once("missing_text", "{}: has no text", file);
  }
}

Provenance CorpusLines::provenance(const std::string& tag_prefix) const {
  Provenance result{.numbering = LineNumbering{tag_prefix}};
  for (size_t number = 0; number < files_.size(); ++number) {
    const File& file = *files_[number];
    result.add_file(file.lines.digest(), file.lines.stamp());
    result.numbering->file_sizes.push_back(file_starts_[number + 1] - file_starts_[number]);
    for (const int64_t inner : file.skipped) {
      result.numbering->skipped.push_back(file_starts_[number] + inner);
    }
  }
  return result;
}

}  // namespace rtrain
