#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/path.h"
#include "base/rng.h"

namespace rtrain {

class Options;
class Setting;

// Turns text into label ids and back. Immutable, and safe across threads.
class Vocabulary {
 public:
  virtual ~Vocabulary() = default;

  virtual int64_t size() const = 0;
  virtual std::string label(int64_t id) const = 0;

  // With the postfix and any added start or end label. Sampling and dropout draw from `rng`; null turns them off.
  virtual std::vector<int32_t> encode(std::string_view text, Rng* rng) const = 0;
  // An id outside the vocabulary is written as <ID>.
  virtual std::string decode(std::span<const int32_t> ids) const = 0;
  // The ids without what `encode` added around the text.
  virtual std::span<const int32_t> without_affixes(std::span<const int32_t> ids) const = 0;
  // The text that `encode` was given.
  std::string text_of(std::span<const int32_t> ids) const { return decode(without_affixes(ids)); }

  // Whether `encode` uses its `rng`.
  virtual bool draws() const { return false; }
  // Whether a space is a label like any other, so that nothing stands between texts whose ids are joined.
  virtual bool spells_spaces() const { return false; }
  // The label that stands between two words, if there is one.
  virtual std::optional<int32_t> word_separator() const { return std::nullopt; }

  virtual std::optional<int32_t> unknown_id() const = 0;
  virtual std::optional<int32_t> bos_id() const = 0;
  virtual std::optional<int32_t> eos_id() const = 0;

  // The part of the config that it was made from. Null for one that a dataset has found in its own files.
  const Setting* definition() const { return definition_.get(); }

 private:
  friend std::shared_ptr<const Vocabulary> defined_by(const Setting& setting, std::shared_ptr<const Vocabulary> made);

  mutable std::shared_ptr<const Setting> definition_;
};

using VocabularyPtr = std::shared_ptr<const Vocabulary>;

class Registry;

struct VocabularyClass {
  static constexpr std::string_view kName = "vocabulary";
  using Maker = std::function<VocabularyPtr(const Options& options)>;
  static void add_builtin(Registry& registry);
};

VocabularyPtr make_vocabulary(const Options& options);
// Also takes the name of a file, which stands for {vocab_file: NAME}.
VocabularyPtr make_vocabulary(const Setting& setting);
// From now on, every vocabulary of a config is that of bytes. It is for reading the texts that its files are made from.
void stand_in_for_vocabularies();
// Words joined by spaces, without an unknown label: for the label names of an HDF file.
VocabularyPtr make_word_vocabulary(std::vector<std::string> labels);
// Words from a file, as with `vocab_file`. An unknown label that the file lacks is an InputError.
VocabularyPtr read_word_vocabulary(const Path& file, const std::optional<std::string>& unknown_label);

}  // namespace rtrain
