#pragma once

#include "base/located.h"
#include "data/corpus_lines.h"
#include "data/datasets/classes.h"

namespace rtrain::datasets {

// A corpus with a sequence for each line of the files under `path` that is not empty.
class LineCorpus : public Corpus {
 public:
  explicit LineCorpus(const Options& options) : lines_(read_files(options, "path"), /*skip_empty=*/true) {
    lines_.warn_of_blank_files();
  }

  int64_t size() const final { return lines_.size(); }
  std::string tag(int64_t index) const final { return fmt::format("line-{}", index); }
  double sort_key(int64_t index) const final { return double(lines_.trimmed_size(index)); }
  Provenance provenance() const final { return lines_.provenance("line-"); }

 protected:
  // read(line), with the file and the line's number in front of an InputError.
  template <typename Read>
  auto read_line(int64_t index, const Read& read) const {
    return located([&] { return lines_.where(index); }, [&] { return read(lines_[index]); });
  }

  CorpusLines lines_;
};

}  // namespace rtrain::datasets
