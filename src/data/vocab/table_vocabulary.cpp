#include "data/vocab/table_vocabulary.h"

#include <algorithm>

#include "base/text.h"
#include "config/options.h"
#include "data/vocab/file_cache.h"

namespace rtrain::vocab {
namespace {

int32_t read_id(const Setting& setting, const LabelTable& table) {
  const auto id = setting.as<int64_t>();
  if (id < 0 || id >= table.size()) {
    throw setting.error("the id {} is not in the vocabulary {}, whose ids are 0 to {}", id, table.source(),
                        table.size() - 1);
  }
  return int32_t(id);
}

std::optional<int32_t> read_special_label(const Options& options, std::string_view key, const LabelTable& table) {
  const std::optional<Setting> setting = options.find(key);
  if (!setting) {
    return std::nullopt;
  }
  if (setting->is_integer()) {
    return read_id(*setting, table);
  }
  const auto label = setting->as<std::string>();
  if (!table.find(label)) {
    throw setting->error("the label '{}' is not in the vocabulary {}{}", excerpt(label), table.source(),
                         suggestion(label, table.labels()));
  }
  return table.find(label);
}

}  // namespace

std::shared_ptr<const LabelTable> TableSettings::read_table(const Options& options) {
  const std::optional<Setting> labels = options.find("labels");
  if (!labels) {
    return load_shared<LabelTable>(options.path("vocab_file"));
  }
  if (options.find("vocab_file")) {
    throw labels->error("give either labels or vocab_file, not both");
  }
  auto table = std::make_shared<const LabelTable>(labels->as<std::vector<std::string>>(), "at " + labels->where());
  if (table->size() == 0) {
    throw labels->error("the vocabulary has no labels");
  }
  if (const std::optional<int32_t> id = table->first_repeat()) {
    throw labels->error("the label '{}' stands twice", excerpt(table->labels()[*id]));
  }
  return table;
}

TableSettings TableSettings::read(const Options& options, std::shared_ptr<const LabelTable> table,
                                  std::string_view default_unknown) {
  TableSettings settings{.table = std::move(table)};
  const LabelTable& labels = *settings.table;
  settings.unknown = options.has("unknown_label") ? read_special_label(options, "unknown_label", labels)
                                                  : labels.find(default_unknown);
  settings.bos = read_special_label(options, "bos_label", labels);
  settings.eos = read_special_label(options, "eos_label", labels);
  // Only checked, as nothing is ever padded with labels.
  read_special_label(options, "pad_label", labels);
  if (const std::optional<Setting> postfix = options.find("seq_postfix")) {
    for (const Setting& id : postfix->one_or_many()) {
      settings.postfix.push_back(read_id(id, labels));
    }
  }
  return settings;
}

std::string TableVocabulary::label(int64_t id) const {
  return id >= 0 && id < size() ? table().labels()[id] : fmt::format("<{}>", id);
}

std::vector<int32_t> TableVocabulary::encode(std::string_view text, Rng* rng) const {
  std::vector<int32_t> ids;
  append_ids(text, rng, ids);
  ids.insert(ids.end(), settings_.postfix.begin(), settings_.postfix.end());
  return ids;
}

std::span<const int32_t> TableVocabulary::without_affixes(std::span<const int32_t> ids) const {
  const size_t count = settings_.postfix.size();
  const bool has_postfix = ids.size() >= count && std::ranges::equal(ids.last(count), settings_.postfix);
  return has_postfix ? ids.first(ids.size() - count) : ids;
}

int32_t TableVocabulary::id_of(std::string_view label) const {
  if (const std::optional<int32_t> id = table().find(label)) {
    return *id;
  }
  if (!settings_.unknown) {
    throw InputError("'{}' is not in the vocabulary {}; add it, or set unknown_label", excerpt(label),
                     table().source());
  }
  return *settings_.unknown;
}

std::string TableVocabulary::join_labels(std::span<const int32_t> ids, std::string_view separator) const {
  std::string text;
  for (size_t i = 0; i < ids.size(); ++i) {
    text += i == 0 ? "" : separator;
    text += label(ids[i]);
  }
  return text;
}

}  // namespace rtrain::vocab
