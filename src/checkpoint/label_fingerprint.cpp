#include "checkpoint/label_fingerprint.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "base/error.h"

namespace rtrain {
namespace {

constexpr size_t kHashDigits = 8;
// Later labels are left out, so that the text stays within the limits on a string and on a safetensors header.
constexpr int64_t kMostHashedLabels = int64_t{1} << 21;

// FNV-1a. Checkpoints hold its results, so it must never change.
uint32_t hash_of_label(std::string_view label) {
  uint32_t hash = 2166136261;
  for (const char byte : label) {
    hash = (hash ^ uint8_t(byte)) * 16777619;
  }
  return hash;
}

}  // namespace

LabelFingerprint::LabelFingerprint(const Vocabulary& vocabulary)
    : hashes_(std::min(vocabulary.size(), kMostHashedLabels)) {
  for (int64_t id = 0; id < size(); ++id) {
    hashes_[id] = hash_of_label(vocabulary.label(id));
  }
}

LabelFingerprint::LabelFingerprint(const std::string& text) : hashes_(text.size() / kHashDigits) {
  const char* digits = text.data();
  for (uint32_t& hash : hashes_) {
    if (std::from_chars(digits, digits + kHashDigits, hash, 16).ptr != digits + kHashDigits) {
      throw InputError("its {} are damaged", kLabelFingerprintsKey);
    }
    digits += kHashDigits;
  }
}

std::string LabelFingerprint::text() const { return fmt::format("{:08x}", fmt::join(hashes_, "")); }

std::optional<LabelFingerprint::Difference> LabelFingerprint::difference_from(const LabelFingerprint& other) const {
  if (hashes_ == other.hashes_) {
    return std::nullopt;
  }
  // A label that has kept its id cannot be where another one came from, even if their hashes collide.
  const auto is_kept = [&](int64_t id) {
    return id < std::min(size(), other.size()) && hashes_[id] == other.hashes_[id];
  };
  std::unordered_map<uint32_t, int64_t> other_ids;
  for (int64_t id = 0; id < other.size(); ++id) {
    if (!is_kept(id)) {
      other_ids.emplace(other.hashes_[id], id);
    }
  }
  std::optional<Difference> respelt;
  for (int64_t id = 0; id < size(); ++id) {
    if (is_kept(id)) {
      continue;
    }
    if (const auto moved = other_ids.find(hashes_[id]); moved != other_ids.end()) {
      return Difference{id, moved->second};
    }
    if (!respelt && id < other.size()) {
      respelt = {id, std::nullopt};
    }
  }
  return respelt;
}

LabelFingerprints fingerprints_of(const Vocabularies& vocabularies) {
  LabelFingerprints fingerprints;
  for (const auto& [key, vocabulary] : vocabularies) {
    fingerprints.try_emplace(key, *vocabulary);
  }
  return fingerprints;
}

LabelFingerprints fingerprints_in(const Value& checkpoint) {
  LabelFingerprints fingerprints;
  if (const Value* stored = checkpoint.find(kLabelFingerprintsKey)) {
    for (const auto& [key, text] : stored->as_dict()) {
      fingerprints.try_emplace(key.as_string(), text.as_string());
    }
  }
  return fingerprints;
}

Value::Dict as_checkpoint_entries(const LabelFingerprints& fingerprints) {
  Value::Dict texts;
  for (const auto& [key, fingerprint] : fingerprints) {
    texts.emplace_back(key, fingerprint.text());
  }
  return texts.empty() ? Value::Dict{} : Value::Dict{{kLabelFingerprintsKey, std::move(texts)}};
}

}  // namespace rtrain
