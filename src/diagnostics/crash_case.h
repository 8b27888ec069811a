#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/path.h"
#include "data/batch.h"
#include "runtime/model.h"

namespace rtrain {

// All that is needed to run a failed batch again, apart from the weights.
struct CrashCase {
  static constexpr const char* kFile = "batch.pt";
  static constexpr const char* kWeightsFile = "weights.pt";

  static CrashCase read(const Path& folder);
  void write(const Path& folder) const;

  Batch batch;
  Pass pass;
  // The arguments of Network::plan.
  bool with_losses = false;
  std::vector<std::string> values;

  Path config_file;
  Value config;
  Specs specs;
  // Where to run it, if this machine has that device.
  std::string device;
  // Whether it came from `train`, which also scores with the weights in the types that it trains them in.
  bool from_training_run = false;
};

}  // namespace rtrain
