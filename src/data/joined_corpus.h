#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "data/dataset.h"

namespace rtrain {

// Several corpora, one after another, with their numbers converted to the types of one schema.
class JoinedCorpus final : public Corpus {
 public:
  // From a key of the schema to the key of a part that feeds it. Keys that are left out are empty.
  using KeyMap = std::map<std::string, std::string>;

  // Without `key_maps`, every part has the schema's keys.
  JoinedCorpus(std::vector<CorpusPtr> parts, Schema schema, std::vector<KeyMap> key_maps = {},
               std::vector<std::string> omissions = {});

  Schema schema() const override { return schema_; }
  int64_t size() const override { return starts_.back(); }
  std::string tag(int64_t index) const override;
  double sort_key(int64_t index) const override;
  Example get(int64_t index, Rng& rng) const override;
  int64_t length(int64_t index, const std::string& key) const override;
  std::vector<std::string> written_texts(int64_t index, const std::string& key) const override;
  Provenance provenance() const override;
  std::optional<Placement> placement(int64_t index) const override;

 private:
  // The part, and the index in it.
  std::pair<size_t, int64_t> locate(int64_t index) const;
  const std::string* source_key(size_t part, const std::string& key) const;

  std::vector<CorpusPtr> parts_;
  Schema schema_;
  std::vector<KeyMap> key_maps_;
  std::vector<std::string> omissions_;
  Indices starts_{0};
};

// The lists one after another.
Indices flattened(const std::vector<Indices>& lists);

}  // namespace rtrain
