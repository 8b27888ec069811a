#include "training/data_changes.h"

#include <algorithm>

#include "base/notice.h"
#include "data/fingerprint.h"

namespace rtrain {
namespace {

constexpr std::string_view kUnevenEpoch = "the rest of this epoch may repeat some sequences and miss others";

bool has_changed(Dataset& dataset, int64_t epoch, const std::string& fingerprint) {
  try {
    return fingerprint_of(*dataset.open(epoch, {}).corpus) != fingerprint;
  } catch (const InputError&) {
    // Only a past epoch may need what is gone. Otherwise the error comes again when the dataset is read.
    return true;
  }
}

}  // namespace

void record_data(Position& position, Setup& setup, const Loader& loader) {
  const std::string order = loader.order_fingerprint();
  if (!position.order_fingerprint.empty() && position.order_fingerprint != order) {
    warn_once("data_changed", "{}: the order has changed since the run was saved; {}",
              setup.config.root().where("train"), kUnevenEpoch);
  }
  position.order_fingerprint = order;
  position.data_fingerprints = {{"train", fingerprint_of(loader.corpus())}};
  for (const std::string& name : setup.scoring.datasets) {
    position.data_fingerprints[name] = fingerprint_of(*setup.catalog.get(name).open(position.epoch, {}).corpus);
  }
}

void compare_data(Position& position, Setup& setup, Shard shard, bool inside_epoch) {
  const std::string where_train = setup.config.root().where("train");
  for (const auto& [name, fingerprint] : position.data_fingerprints) {
    const bool is_used = name == "train" || std::ranges::count(setup.scoring.datasets, name) > 0;
    if (!is_used || !has_changed(setup.catalog.get(name), position.epoch, fingerprint)) {
      continue;
    }
    if (name == "train") {
      warn_once("data_changed", "{}: the data has changed since the run was saved; {}", where_train,
                inside_epoch ? kUnevenEpoch : "it goes on with the new data");
      position.order_fingerprint.clear();
    } else {
      warn_once("data_changed",
                "{}: the data has changed since the run was saved, so its scores from now on do not compare with the "
                "earlier ones",
                name);
    }
  }
  if (!inside_epoch) {
    return;
  }
  if (shard.index > 0) {
    position.order_fingerprint.clear();  // The first rank's warning serves for all.
  }
  const int64_t size = std::ssize(setup.catalog.get("train").open(position.epoch, shard).order);
  if (position.cursor.position > size) {
    warn_once("data_changed", "{}: epoch {} now has only {} sequences and was saved at number {}, so it ends here",
              where_train, position.epoch, size, position.cursor.position);
    position.cursor = {size, 0};
    position.order_fingerprint.clear();
  }
}

}  // namespace rtrain
