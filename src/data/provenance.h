#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/digest.h"
#include "data/dataset.h"
#include "formats/watched_file.h"

namespace rtrain {

// Of a corpus whose tags only count its lines, so that joining by tag pairs lines by their position.
struct LineNumbering {
  std::string tag_prefix;
  // The number of sequences in each file.
  Lengths file_sizes{};
  // The index of the sequence after each empty line that was skipped.
  Indices skipped{};
  // Whether several corpora stand in a row, each of which counts from 0.
  bool restarts = false;
};

// Where the sequences of a corpus come from.
struct Provenance {
  Digest content{};
  std::vector<FileStamp> files{};
  // Sentences on the sequences of those files that the corpus lacks: "CAUSE leaves out WHAT".
  std::vector<std::string> omissions{};
  std::optional<LineNumbering> numbering{};

  // A pipe has no stamp.
  void add_file(uint64_t digest, const std::optional<FileStamp>& stamp);
  // All but the numbering.
  void add_member(const Provenance& member);
};

// The sequences that are not among `used`, as "2 of the 9 sequences, such as 'tag'"; nothing if there is none.
std::optional<std::string> describe_unused(const Corpus& corpus, const Indices& used);

}  // namespace rtrain
