#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/path.h"
#include "config/config.h"

namespace rtrain {

struct DumpRequest {
  std::string dataset = "train";
  int64_t epoch = 1;
  bool batches = false;
  bool stats = false;
  // Of sequences, or with `batches` and without `stats` of batches.
  std::optional<int64_t> limit;
  // Empty for standard output.
  Path output;
  std::string format = "text";
};

// Writes an epoch as training would get it.
void dump_dataset(const Config& config, const DumpRequest& request);

}  // namespace rtrain
