#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/value.h"
#include "data/vocabulary.h"

namespace rtrain {

// What a checkpoint keeps of a vocabulary: a hash of each label. One hash of them all could not tell labels that have
// moved, which makes every result wrong, from labels that are only spelt differently.
class LabelFingerprint {
 public:
  struct Difference {
    int64_t id;
    // The id that the same label has in the other vocabulary, if it is there.
    std::optional<int64_t> other_id;
  };

  explicit LabelFingerprint(const Vocabulary& vocabulary);
  // From what `text` gave.
  explicit LabelFingerprint(const std::string& text);

  // Eight hex digits for each label.
  std::string text() const;
  int64_t size() const { return std::ssize(hashes_); }

  // The first label that has moved, or else the first that is spelt differently. Further labels at the end are none.
  std::optional<Difference> difference_from(const LabelFingerprint& other) const;

 private:
  std::vector<uint32_t> hashes_;
};

// Both by data key.
using Vocabularies = std::map<std::string, VocabularyPtr>;
using LabelFingerprints = std::map<std::string, LabelFingerprint>;

// The entry of a checkpoint that holds them.
constexpr const char* kLabelFingerprintsKey = "label_fingerprints";

LabelFingerprints fingerprints_of(const Vocabularies& vocabularies);
// Empty for a file without them.
LabelFingerprints fingerprints_in(const Value& checkpoint);
// To add to a checkpoint's dict: that one entry, or none if there are no fingerprints.
Value::Dict as_checkpoint_entries(const LabelFingerprints& fingerprints);

}  // namespace rtrain
