#include "data/joined_corpus.h"

#include <algorithm>

namespace rtrain {

JoinedCorpus::JoinedCorpus(std::vector<CorpusPtr> parts, Schema schema, std::vector<KeyMap> key_maps)
    : parts_(std::move(parts)), schema_(std::move(schema)), key_maps_(std::move(key_maps)) {
  for (const CorpusPtr& part : parts_) {
    starts_.push_back(starts_.back() + part->size());
  }
}

std::string JoinedCorpus::tag(int64_t index) const {
  const auto [part, inner] = locate(index);
  return parts_[part]->tag(inner);
}

double JoinedCorpus::sort_key(int64_t index) const {
  const auto [part, inner] = locate(index);
  return parts_[part]->sort_key(inner);
}

Example JoinedCorpus::get(int64_t index, Rng& rng) const {
  const auto [part, inner] = locate(index);
  Example found = parts_[part]->get(inner, rng);
  Example example{std::move(found.tag), {}};
  for (const auto& [key, field] : schema_) {
    const std::string* source = source_key(part, key);
    example.data.emplace(key, source != nullptr ? found.data.at(*source).cast(field.dtype) : empty_value(field));
  }
  return example;
}

int64_t JoinedCorpus::length(int64_t index, const std::string& key) const {
  const auto [part, inner] = locate(index);
  const std::string* source = source_key(part, key);
  return source != nullptr ? parts_[part]->length(inner, *source) : empty_value(schema_.at(key)).length();
}

std::pair<size_t, int64_t> JoinedCorpus::locate(int64_t index) const {
  const size_t part = std::ranges::upper_bound(starts_, index) - starts_.begin() - 1;
  return {part, index - starts_[part]};
}

const std::string* JoinedCorpus::source_key(size_t part, const std::string& key) const {
  if (key_maps_.empty()) {
    return &key;
  }
  const auto found = key_maps_[part].find(key);
  return found == key_maps_[part].end() ? nullptr : &found->second;
}

Indices flattened(const std::vector<Indices>& lists) {
  Indices items;
  for (const Indices& list : lists) {
    items.insert(items.end(), list.begin(), list.end());
  }
  return items;
}

}  // namespace rtrain
