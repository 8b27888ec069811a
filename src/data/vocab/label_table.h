#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/path.h"
#include "base/value.h"
#include "data/vocab/string_map.h"

namespace rtrain::vocab {

// Labels and their ids, which are 0 to size - 1. Several labels may share an id.
class LabelTable {
 public:
  // A dict or list, pickled or as a literal, or one label a line.
  explicit LabelTable(const Path& file);
  // Of equal labels the first is found. `source` says in messages where they come from.
  LabelTable(std::vector<std::string> labels, std::string source);

  const std::string& source() const { return source_; }
  const std::vector<std::string>& labels() const { return labels_; }
  int64_t size() const { return std::ssize(labels_); }

  std::optional<int32_t> find(std::string_view label) const {
    const auto found = ids_.find(label);
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }

  // The first id whose label already stands for an earlier one.
  std::optional<int32_t> first_repeat() const;
  // For a vocabulary of words. A list with counts would otherwise turn them into the unknown label without a sign.
  void warn_of_labels_with_spaces() const;

 private:
  void read_lines(const Path& file);
  void read_list(const Value& list);
  void read_dict(const Value& dict);
  void index_labels();

  std::string source_;
  std::vector<std::string> labels_;
  StringMap<int32_t> ids_;
};

}  // namespace rtrain::vocab
