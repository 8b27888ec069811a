#pragma once

#include <memory>

#include "data/vocab/label_table.h"
#include "data/vocabulary.h"

namespace rtrain::vocab {

// A label table with the options that every kind of vocabulary on top of one has.
struct TableSettings {
  std::shared_ptr<const LabelTable> table;
  std::optional<int32_t> unknown{};
  std::optional<int32_t> bos{};
  std::optional<int32_t> eos{};
  std::vector<int32_t> postfix{};

  // From `vocab_file` or `labels`.
  static std::shared_ptr<const LabelTable> read_table(const Options& options);
  static TableSettings read(const Options& options, std::shared_ptr<const LabelTable> table,
                            std::string_view default_unknown);
};

// A subclass says how a text falls into labels.
class TableVocabulary : public Vocabulary {
 public:
  explicit TableVocabulary(TableSettings settings) : settings_(std::move(settings)) {}

  int64_t size() const final { return table().size(); }
  std::string label(int64_t id) const final;
  std::vector<int32_t> encode(std::string_view text, Rng* rng) const final;
  std::span<const int32_t> without_affixes(std::span<const int32_t> ids) const final;

  std::optional<int32_t> unknown_id() const final { return settings_.unknown; }
  std::optional<int32_t> bos_id() const final { return settings_.bos; }
  std::optional<int32_t> eos_id() const final { return settings_.eos; }

 protected:
  virtual void append_ids(std::string_view text, Rng* rng, std::vector<int32_t>& ids) const = 0;

  const LabelTable& table() const { return *settings_.table; }
  // Falls back on the unknown label, and throws an InputError if there is none.
  int32_t id_of(std::string_view label) const;
  std::string join_labels(std::span<const int32_t> ids, std::string_view separator) const;

 private:
  TableSettings settings_;
};

}  // namespace rtrain::vocab
