#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "checkpoint/preload.h"
#include "checkpoint/run_folder.h"
#include "config/config.h"
#include "data/batching.h"
#include "data/data_keys.h"
#include "runtime/config_source.h"
#include "runtime/device.h"
#include "runtime/scoring.h"

namespace rtrain {

// A loaded config with its datasets, and the settings of the parts that several commands share. It builds no network,
// and opens a dataset only when that is asked for.
class Setup {
 public:
  // `dataset` is the one that the command will read, if any; see DataKeys.
  Setup(const ConfigSource& config_source, const std::optional<std::string>& dataset);
  Setup(const Setup&) = delete;
  Setup& operator=(const Setup&) = delete;

  // Every random stream derives from `random_seed` through this.
  Rng rng(std::string_view purpose) const { return Rng(seed).derive(purpose); }

  const ConfigSource source;
  const Config config;
  Catalog catalog;
  DataKeys data_keys;

  uint64_t seed = 0;
  DeviceSettings device;
  LoaderSettings loading;
  ScoreSettings scoring;
  RunSettings run;
  // In the order in which they win.
  std::vector<Preload> preloads;
  // The entries of `outputs`: a name for the results, and the node or data key that gives them.
  std::vector<std::pair<std::string, Setting>> outputs;
};

uint64_t read_random_seed(const Options& root);

}  // namespace rtrain
