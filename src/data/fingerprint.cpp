#include "data/fingerprint.h"

#include <algorithm>
#include <unordered_map>

#include "base/digest.h"
#include "base/error.h"
#include "base/notice.h"
#include "base/text.h"
#include "data/provenance.h"

namespace rtrain {

std::string fingerprint_of(const Vocabulary& vocabulary) {
  Digest digest;
  for (int64_t id = 0; id < vocabulary.size(); ++id) {
    digest.add(vocabulary.label(id));
  }
  return digest.hex();
}

std::string fingerprint_of(const Corpus& corpus) {
  Digest digest = corpus.provenance().content;
  digest.add(corpus.size());
  return digest.hex();
}

void check_same_labels(const Vocabulary& a, std::string_view name_a, const Vocabulary& b, std::string_view name_b) {
  Indices differing;
  std::unordered_map<std::string, int64_t> ids_in_b;
  for (int64_t id = 0; id < std::max(a.size(), b.size()); ++id) {
    if (a.label(id) != b.label(id)) {
      differing.push_back(id);
      ids_in_b.emplace(b.label(id), id);
    }
  }
  for (const int64_t id : differing) {
    if (const auto moved = ids_in_b.find(a.label(id)); moved != ids_in_b.end()) {
      throw InputError("{} gives the label '{}' the id {}, but {} gives it {}; both need the same vocabulary", name_a,
                       excerpt(moved->first), id, name_b, moved->second);
    }
  }
  if (!differing.empty()) {
    const int64_t id = differing[0];
    warn_once("labels_differ",
              "{} has the label '{}' at the id {}, where {} has '{}'; the vocabularies differ in {} of {} labels",
              name_a, excerpt(a.label(id)), id, name_b, excerpt(b.label(id)), differing.size(), a.size());
  }
}

void check_same_labels(const Field& a, std::string_view name_a, const Field& b, std::string_view name_b) {
  if (a.vocab && b.vocab && a.vocab != b.vocab && a.vocab->size() == b.vocab->size()) {
    check_same_labels(*a.vocab, name_a, *b.vocab, name_b);
  }
}

}  // namespace rtrain
