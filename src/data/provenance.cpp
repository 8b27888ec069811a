#include "data/provenance.h"

#include <algorithm>

#include "base/text.h"

namespace rtrain {

void Provenance::add_file(uint64_t digest, const std::optional<FileStamp>& stamp) {
  content.add(digest);
  if (stamp) {
    files.push_back(*stamp);
  }
}

void Provenance::add_member(const Provenance& member) {
  content.add(member.content.value());
  files.insert(files.end(), member.files.begin(), member.files.end());
  omissions.insert(omissions.end(), member.omissions.begin(), member.omissions.end());
}

std::optional<std::string> describe_unused(const Corpus& corpus, const Indices& used) {
  std::vector<bool> is_used(corpus.size());
  int64_t unused = corpus.size();
  for (const int64_t index : used) {
    unused -= is_used[index] ? 0 : 1;
    is_used[index] = true;
  }
  if (unused == 0) {
    return std::nullopt;
  }
  const int64_t first = std::find(is_used.begin(), is_used.end(), false) - is_used.begin();
  return fmt::format("{} of the {} sequences, such as '{}'", unused, corpus.size(), excerpt(corpus.tag(first), 200));
}

}  // namespace rtrain
