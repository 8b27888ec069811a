#include "data/data_keys.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "data/audio_reader.h"
#include "data/rate_check.h"

namespace rtrain {

DataKeys::DataKeys(Catalog& catalog, std::optional<std::string> dataset)
    : catalog_(catalog), dataset_(std::move(dataset)) {
  const std::vector<std::string> names = catalog.names();
  untried_.assign(names.begin(), names.end());
  // `train` is the slowest to open, so it comes last.
  std::ranges::stable_partition(untried_, [](const std::string& name) { return name != "train"; });
  if (dataset_ && dataset_->empty()) {
    dataset_ = names.empty() ? std::nullopt : std::optional(untried_.front());
  }
  if (dataset_) {
    std::erase(untried_, *dataset_);
    untried_.push_front(*dataset_);
  }
}

void DataKeys::find_first() {
  if (dataset_) {
    add(catalog_.get(*dataset_).schema(), *dataset_);
  } else if (catalog_.names().empty()) {
    for (const std::string& key : catalog_.extern_data().keys()) {
      add({{key, catalog_.extern_data().declared(key)}}, "extern_data");
    }
  } else {
    find("data");
  }
}

const Field* DataKeys::find(const std::string& key) {
  // A dataset whose own options use dim(KEY) would otherwise be opened again and again.
  if (!known_.contains(key) && !std::exchange(searching_, true)) {
    try {
      search(key);
    } catch (...) {
      searching_ = false;
      throw;
    }
    searching_ = false;
  }
  return known_.contains(key) ? &known_.at(key) : nullptr;
}

void DataKeys::expect_sample_rate(const std::string& key, int64_t hertz, const std::string& where) {
  const ExpectedRate rate{hertz, where};
  Field& field = known_.at(key);
  field.expected_rate = rate;
  catalog_.expect_sample_rate(key, rate);
  if (field.audio && field.audio->sample_rate()) {
    check_rate(fmt::format("by its audio.sample_rate, the key '{}' of {}", key, origin(key)),
               *field.audio->sample_rate(), rate);
  }
}

void DataKeys::search(const std::string& key) {
  while (!known_.contains(key) && !untried_.empty() && try_dataset(untried_.front(), key)) {
    untried_.pop_front();
  }
  if (!known_.contains(key) && catalog_.extern_data().can_declare(key)) {
    add({{key, catalog_.extern_data().declared(key)}}, "extern_data");
  }
}

bool DataKeys::try_dataset(const std::string& name, const std::string& key) {
  if (const std::optional<Schema> schema = name == dataset_ ? catalog_.get(name).schema() : catalog_.describe(name)) {
    add(*schema, name);
    return true;
  }
  if (catalog_.extern_data().has_reader(key)) {
    return false;
  }
  try {
    add(catalog_.get(name).schema(), name);
    return true;
  } catch (const InputError& error) {
    if (!catalog_.extern_data().can_declare(key)) {
      throw;
    }
    log::warning("{}; taking the data key '{}' from extern_data alone", error.what(), key);
    return false;
  }
}

void DataKeys::add(const Schema& schema, const std::string& origin) {
  for (const auto& [key, field] : schema) {
    known_.emplace(key, field);
    origins_.emplace(key, origin);
  }
}

}  // namespace rtrain
