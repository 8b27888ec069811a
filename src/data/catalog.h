#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "config/config.h"
#include "data/dataset.h"
#include "data/extern_data.h"

namespace rtrain {

// The datasets of a config by name: `train`, `dev`, `eval` and the entries of `eval_datasets`.
// Each is built when first asked for; the options of the others count as read.
class Catalog {
 public:
  explicit Catalog(const Config& config);
  ~Catalog();

  bool has(const std::string& name) const;
  // Those that the config has, in the order above.
  std::vector<std::string> names() const;
  // With `extern_data` checked and applied to its schema. An unknown name or option is an InputError, and so is a
  // label that has another id in a dataset that was asked for earlier.
  Dataset& get(const std::string& name);
  // The same schema without opening a corpus. Nothing if the dataset's options do not tell it.
  std::optional<Schema> describe(const std::string& name);
  const ExternData& extern_data();
  // The dataset as its own options alone make it.
  std::unique_ptr<Dataset> open_bare(const std::string& name);
  // Puts the rate into the schema of each dataset that has the key.
  void expect_sample_rate(const std::string& key, const ExpectedRate& rate);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rtrain
