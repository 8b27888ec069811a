#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/options.h"
#include "data/schema.h"

namespace rtrain {

// The top-level option `extern_data`: what the config expects of the data keys.
class ExternData {
 public:
  explicit ExternData(const Options& entries);

  // Checks a dataset's schema, and adds the classes and vocabularies that only the config knows.
  // With `needs_all`, a key that the dataset lacks is an error too.
  Schema apply(Schema schema, const std::string& dataset, bool needs_all) const;

 private:
  struct Entry {
    std::string key;
    std::string where;
    VocabularyPtr vocab{};
    std::optional<int64_t> dim{};
    std::optional<bool> sparse{};
    std::optional<DType> dtype{};
    // Without the batch axis; nothing stands for time.
    std::optional<std::vector<std::optional<int64_t>>> shape{};

    static Entry read(const Options& entries, const std::string& key);
    void apply(Field& field, const std::string& dataset) const;
  };

  std::vector<Entry> entries_;
};

}  // namespace rtrain
