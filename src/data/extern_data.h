#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/options.h"
#include "data/schema.h"

namespace rtrain {

// The top-level option `extern_data`: what the config says about the data keys, with or without a dataset.
class ExternData {
 public:
  explicit ExternData(const Options& entries);

  // Checks a dataset's schema, and adds the classes, vocabularies and audio options that only the config knows.
  // With `needs_all`, a key that the dataset lacks is an error too.
  Schema apply(Schema schema, const std::string& dataset, bool needs_all) const;

  std::vector<std::string> keys() const;
  // Whether the key has an entry that says enough to stand without a dataset.
  bool can_declare(const std::string& key) const;
  // Whether its entry has a vocabulary or audio options, to which a dataset's files could add nothing.
  bool has_reader(const std::string& key) const;
  // The key as its entry alone gives it. An entry that says too little is an InputError.
  Field declared(const std::string& key) const;

 private:
  struct Entry {
    std::string key;
    std::string where;
    VocabularyPtr vocab{};
    std::shared_ptr<const AudioReader> audio{};
    std::optional<int64_t> dim{};
    std::optional<bool> sparse{};
    bool trims_text = false;
    std::optional<DType> dtype{};
    // Without the batch axis; nothing stands for time.
    std::optional<std::vector<std::optional<int64_t>>> shape{};

    static Entry read(const Options& entries, const std::string& key);
    // `origin` says where the field is from, for messages.
    void apply(Field& field, const std::string& origin) const;
    std::optional<Field> implied_field() const;
  };

  const Entry* find(const std::string& key) const;

  std::vector<Entry> entries_;
};

}  // namespace rtrain
