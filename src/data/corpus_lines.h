#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "data/provenance.h"
#include "formats/indexed_lines.h"

namespace rtrain {

// The lines of several text files in a row. Immutable, and safe across threads.
class CorpusLines {
 public:
  // With `takes_bliss`, a Bliss corpus counts as a file with each <orth> on a line.
  CorpusLines(const std::vector<Path>& files, bool skip_empty, bool takes_bliss = false);

  int64_t size() const { return file_starts_.back(); }
  std::string operator[](int64_t index) const;
  int64_t trimmed_size(int64_t index) const;
  // "FILE:LINE"
  std::string where(int64_t index) const;
  const Path& file_of(int64_t index) const { return locate(index).first.path(); }

  // Of the files in which every line is empty.
  void warn_of_blank_files() const;
  Provenance provenance(const std::string& tag_prefix) const;

 private:
  struct File {
    IndexedLines lines;
    // The index in this file of the sequence after each line that is skipped.
    Indices skipped{};
  };

  // The file, and the line in it.
  std::pair<const IndexedLines&, int64_t> locate(int64_t index) const;

  std::vector<std::unique_ptr<File>> files_;
  Indices file_starts_{0};
  std::vector<Path> blank_files_;
};

}  // namespace rtrain
