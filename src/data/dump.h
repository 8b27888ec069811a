#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/path.h"
#include "data/loader.h"

namespace rtrain {

struct DumpRequest {
  // These two go only with the formats text and jsonl.
  bool batches = false;
  bool stats = false;
  // Of sequences, or with `batches` and without `stats` of batches.
  std::optional<int64_t> limit;
  // Empty for standard output.
  Path output;
  std::string format = "text";
};

// Writes an epoch as training would get it.
void dump_dataset(Dataset& dataset, const BatchingRules& rules, const LoadRequest& load, const DumpRequest& request);

}  // namespace rtrain
