#include "data/vocabulary.h"

#include <algorithm>
#include <utility>

#include "base/letters.h"
#include "base/text.h"
#include "config/registry.h"
#include "data/vocab/file_cache.h"
#include "data/vocab/subwords.h"
#include "data/vocab/table_vocabulary.h"

namespace rtrain {
namespace {

using vocab::LabelTable;
using vocab::TableSettings;
using vocab::TableVocabulary;

class Words final : public TableVocabulary {
 public:
  using TableVocabulary::TableVocabulary;

  std::string decode(std::span<const int32_t> ids) const override { return join_labels(ids, " "); }

 private:
  void append_ids(std::string_view text, Rng*, std::vector<int32_t>& ids) const override {
    const std::vector<std::string_view> words = split_words(text);
    ids.reserve(words.size() + 1);
    for (const std::string_view word : words) {
      ids.push_back(id_of(word));
    }
  }
};

class Characters final : public TableVocabulary {
 public:
  using TableVocabulary::TableVocabulary;

  std::string decode(std::span<const int32_t> ids) const override { return join_labels(ids, ""); }
  bool spells_spaces() const override { return true; }
  std::optional<int32_t> word_separator() const override { return table().find(" "); }

 private:
  void append_ids(std::string_view text, Rng*, std::vector<int32_t>& ids) const override {
    ids.reserve(text.size() + 1);
    // In pieces, since a list of all characters would take 16 bytes for each.
    constexpr size_t kPieceBytes = 1 << 16;
    while (!text.empty()) {
      size_t end = std::min(kPieceBytes, text.size());
      while (end < text.size() && (text[end] & 0xc0) == 0x80) {
        ++end;
      }
      for (const std::string_view character : split_code_points(text.substr(0, end))) {
        ids.push_back(id_of(character));
      }
      text.remove_prefix(end);
    }
  }
};

// Spoken words, spelt in the few letters that a CTC model has.
class Letters final : public TableVocabulary {
 public:
  explicit Letters(const Options& options)
      : TableVocabulary(TableSettings::read(options, TableSettings::read_table(options), "<unk>")),
        space_(options.get("space_label", "|")),
        decodes_in_lower_case_(options.get("decode_in_lower_case", false)) {
    if (!table().find(space_)) {
      throw options.error("space_label", "the label '{}' is not in the vocabulary {}", excerpt(space_),
                          table().source());
    }
  }

  std::string decode(std::span<const int32_t> ids) const override {
    std::string text;
    for (const int32_t id : ids) {
      text += label(id) == space_ ? " " : label(id);
    }
    return decodes_in_lower_case_ ? to_lower_case(trim(text)) : std::string(trim(text));
  }

  std::optional<int32_t> word_separator() const override { return table().find(space_); }

 private:
  void append_ids(std::string_view text, Rng*, std::vector<int32_t>& ids) const override {
    for (const std::string_view word : split_words(text)) {
      bool needs_space = !ids.empty();
      for (const std::string_view character : split_code_points(word)) {
        if (const std::optional<int32_t> id = id_of_letter(character)) {
          if (std::exchange(needs_space, false)) {
            ids.push_back(id_of(space_));
          }
          ids.push_back(*id);
        }
      }
    }
  }

  // Nothing for punctuation that has no label.
  std::optional<int32_t> id_of_letter(std::string_view character) const {
    for (const std::string& spelling : {std::string(character), to_upper_case(character), to_lower_case(character)}) {
      if (const std::optional<int32_t> id = table().find(spelling)) {
        return id;
      }
    }
    return without_punctuation(character).empty() ? std::nullopt : std::optional(id_of(character));
  }

  std::string space_;
  bool decodes_in_lower_case_;
};

class Bytes final : public TableVocabulary {
 public:
  using TableVocabulary::TableVocabulary;

  static std::shared_ptr<const LabelTable> make_table() {
    std::vector<std::string> labels;
    labels.reserve(256);
    for (int byte = 0; byte < 256; ++byte) {
      labels.push_back(byte < 0x80 ? std::string(1, char(byte)) : fmt::format("<0x{:02X}>", byte));
    }
    return std::make_shared<const LabelTable>(std::move(labels), "of bytes");
  }

  // A model may stop in the middle of a character.
  std::string decode(std::span<const int32_t> ids) const override {
    std::string bytes;
    for (const int32_t id : ids) {
      bytes += id >= 0 && id < size() ? std::string(1, char(id)) : label(id);
    }
    return replace_invalid_utf8(bytes);
  }

  bool spells_spaces() const override { return true; }
  std::optional<int32_t> word_separator() const override { return ' '; }

 private:
  void append_ids(std::string_view text, Rng*, std::vector<int32_t>& ids) const override {
    ids.reserve(text.size() + 1);
    for (const char byte : text) {
      ids.push_back(static_cast<unsigned char>(byte));
    }
  }
};

VocabularyPtr make_words(const Options& options) {
  const std::shared_ptr<const LabelTable> table = TableSettings::read_table(options);
  table->warn_of_labels_with_spaces();
  return std::make_shared<Words>(TableSettings::read(options, table, "UNK"));
}

VocabularyPtr make_characters(const Options& options) {
  return std::make_shared<Characters>(TableSettings::read(options, TableSettings::read_table(options), "@"));
}

VocabularyPtr make_letters(const Options& options) { return std::make_shared<Letters>(options); }

VocabularyPtr make_bytes(const Options& options) {
  return std::make_shared<Bytes>(TableSettings::read(options, Bytes::make_table(), "UNK"));
}

bool uses_stand_ins = false;

VocabularyPtr stand_in_for(const Setting& setting) {
  setting.to_value();
  return std::make_shared<Bytes>(TableSettings{.table = Bytes::make_table()});
}

}  // namespace

VocabularyPtr defined_by(const Setting& setting, VocabularyPtr made) {
  made->definition_ = std::make_shared<Setting>(setting);
  return made;
}

void VocabularyClass::add_builtin(Registry& registry) {
  registry.add<VocabularyClass>("Vocabulary", make_words);
  registry.add<VocabularyClass>("CharacterTargets", make_characters);
  registry.add<VocabularyClass>("LetterTargets", make_letters);
  registry.add<VocabularyClass>("Utf8ByteTargets", make_bytes);
  registry.add<VocabularyClass>("BytePairEncoding", vocab::make_byte_pair_encoding);
  registry.add<VocabularyClass>("SentencePieces", vocab::make_sentence_pieces);
  registry.add<VocabularyClass>("HuggingFaceTokenizer", vocab::make_hugging_face_tokenizer);
}

VocabularyPtr make_vocabulary(const Options& options) {
  if (uses_stand_ins) {
    return stand_in_for(options.setting());
  }
  const bool has_codes = options.has("bpe_file") && !options.find("class") && options.find("bpe_file");
  VocabularyPtr vocabulary =
      Registry::global().find<VocabularyClass>(options, has_codes ? "BytePairEncoding" : "Vocabulary")(options);
  if (const int64_t stated = options.get("num_labels", vocabulary->size()); stated != vocabulary->size()) {
    throw options.error("num_labels", "the vocabulary has {} labels, not {}", vocabulary->size(), stated);
  }
  return defined_by(options.setting(), vocabulary);
}

VocabularyPtr make_vocabulary(const Setting& setting) {
  if (uses_stand_ins) {
    return stand_in_for(setting);
  }
  if (setting.is_map() || setting.is_list() || setting.is_null()) {
    return make_vocabulary(setting.options());
  }
  const auto name = setting.as<std::string>();
  std::error_code unreadable;
  const bool is_class = std::ranges::count(Registry::global().names<VocabularyClass>(), name) > 0;
  if (is_class || (name.find_first_of("./") == std::string::npos && !exists(setting.as<Path>(), unreadable))) {
    return make_vocabulary(setting.options());
  }
  const std::shared_ptr<const LabelTable> table = vocab::load_shared<LabelTable>(setting.as<Path>());
  table->warn_of_labels_with_spaces();
  return defined_by(setting, std::make_shared<Words>(TableSettings{.table = table, .unknown = table->find("UNK")}));
}

void stand_in_for_vocabularies() { uses_stand_ins = true; }

VocabularyPtr make_word_vocabulary(std::vector<std::string> labels) {
  return std::make_shared<Words>(
      TableSettings{.table = std::make_shared<const LabelTable>(std::move(labels), "of the dataset")});
}

VocabularyPtr read_word_vocabulary(const Path& file, const std::optional<std::string>& unknown_label) {
  TableSettings settings{.table = vocab::load_shared<LabelTable>(file)};
  if (unknown_label) {
    settings.unknown = settings.table->find(*unknown_label);
    if (!settings.unknown) {
      throw InputError("{}: the unknown_label '{}' is not in the vocabulary{}", file, excerpt(*unknown_label),
                       suggestion(*unknown_label, settings.table->labels()));
    }
  }
  return std::make_shared<Words>(std::move(settings));
}

}  // namespace rtrain
