#include "data/joined_corpus.h"

#include <algorithm>

#include "data/provenance.h"

namespace rtrain {
namespace {

void append_numbering(std::optional<LineNumbering>& all, const std::optional<LineNumbering>& next, int64_t start) {
  if (!all || !next || all->tag_prefix != next->tag_prefix) {
    all.reset();
    return;
  }
  all->restarts = true;
  all->file_sizes.insert(all->file_sizes.end(), next->file_sizes.begin(), next->file_sizes.end());
  for (const int64_t index : next->skipped) {
    all->skipped.push_back(start + index);
  }
}

}  // namespace

JoinedCorpus::JoinedCorpus(std::vector<CorpusPtr> parts, Schema schema, std::vector<KeyMap> key_maps,
                           std::vector<std::string> omissions)
    : parts_(std::move(parts)),
      schema_(std::move(schema)),
      key_maps_(std::move(key_maps)),
      omissions_(std::move(omissions)) {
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
    if (source != nullptr && found.sample_rates.contains(*source)) {
      example.sample_rates.emplace(key, found.sample_rates.at(*source));
    }
  }
  return example;
}

int64_t JoinedCorpus::length(int64_t index, const std::string& key) const {
  const auto [part, inner] = locate(index);
  const std::string* source = source_key(part, key);
  return source != nullptr ? parts_[part]->length(inner, *source) : empty_value(schema_.at(key)).length();
}

std::optional<Placement> JoinedCorpus::placement(int64_t index) const {
  const auto [part, inner] = locate(index);
  return parts_[part]->placement(inner);
}

std::vector<std::string> JoinedCorpus::written_texts(int64_t index, const std::string& key) const {
  const auto [part, inner] = locate(index);
  const std::string* source = source_key(part, key);
  return source != nullptr ? parts_[part]->written_texts(inner, *source) : std::vector<std::string>{};
}

Provenance JoinedCorpus::provenance() const {
  Provenance result{.omissions = omissions_};
  for (size_t part = 0; part < parts_.size(); ++part) {
    Provenance own = parts_[part]->provenance();
    result.add_member(own);
    if (part == 0) {
      result.numbering = std::move(own.numbering);
    } else {
      append_numbering(result.numbering, own.numbering, starts_[part]);
    }
  }
  return result;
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
