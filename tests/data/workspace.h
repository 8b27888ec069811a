#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/catalog.h"
#include "data/loader.h"
#include "support/scratch_folder.h"

namespace rtrain::test {

using Tags = std::vector<std::string>;
using Ids = std::vector<int32_t>;

// A scratch folder with a config in it. It starts with lines.txt, which has 101 different lines of 1 to 23 bytes.
class Workspace : public ScratchFolder {
 public:
  Workspace();

  // Each of these replaces the config, and with it the datasets of the one before.
  Catalog& load(const std::string& config);
  Dataset& train(const std::string& dataset, const std::string& rest = "");

  BatchingRules rules(BatchingRules::Purpose purpose = BatchingRules::Purpose::train) const;
  // 16-bit PCM.
  void write_wav(const std::string& name, const std::vector<int16_t>& samples, int rate, int channels = 1) const;

 private:
  std::optional<Config> config_;
  std::optional<Catalog> catalog_;
};

// An LmDataset of bytes, in flow style, with further options.
std::string lines(const std::string& options = "", const std::string& file = "lines.txt");

std::vector<Example> examples_of(Dataset& dataset, const LoadRequest& request = {});
Tags tags_of(Dataset& dataset, int64_t epoch = 1, Shard shard = {});
Ids ids_of(const Example& example, const std::string& key = "data");
// The key `data` of each sequence, as bytes.
std::vector<std::string> texts_of(Dataset& dataset, int64_t epoch = 1, Shard shard = {});

}  // namespace rtrain::test
