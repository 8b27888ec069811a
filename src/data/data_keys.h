#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>

#include "data/catalog.h"

namespace rtrain {

// The data keys that a model can read. They are looked up only when needed, since opening a corpus can take minutes
// and its files may be gone.
//
// The keys of `dataset`, which the command is going to read anyway, come first. Then come those of the evaluation sets
// and of `train`, from their options if these tell them, and last those that only `extern_data` has.
class DataKeys {
 public:
  // "" stands for the first dataset there is.
  DataKeys(Catalog& catalog, std::optional<std::string> dataset);

  // Looks up the keys that a model is first built with: those of `dataset`, or else `data`. In a config without
  // datasets, they are all of `extern_data`.
  void find_first();
  // Null if nothing has the key. Others may become known on the way.
  const Field* find(const std::string& key);

  // Says at which rate the network takes a known key's waveforms to be sampled. Datasets then warn of other recordings,
  // and `forward --input` converts them.
  void expect_sample_rate(const std::string& key, int64_t hertz, const std::string& where);

  const Schema& known() const { return known_; }
  // The dataset that a known key is from, or "extern_data".
  const std::string& origin(const std::string& key) const { return origins_.at(key); }

 private:
  void search(const std::string& key);
  // Says whether the dataset's keys are now known.
  bool try_dataset(const std::string& name, const std::string& key);
  void add(const Schema& schema, const std::string& origin);

  Catalog& catalog_;
  std::optional<std::string> dataset_;
  // The datasets whose keys are not known yet, in the order in which they are tried.
  std::deque<std::string> untried_;
  Schema known_;
  std::map<std::string, std::string> origins_;
  bool searching_ = false;
};

}  // namespace rtrain
