#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/path.h"
#include "base/rng.h"
#include "config/config.h"
#include "data/catalog.h"

namespace rtrain {

struct DumpRequest {
  std::string dataset = "train";
  int64_t epoch = 1;
  bool batches = false;
  bool stats = false;
  // Of sequences, or with `batches` of batches.
  std::optional<int64_t> limit;
  // Empty for standard output.
  Path output;
  std::string format = "text";
};

// Writes an epoch as training would get it. `rng` is what training passes as LoadRequest::rng.
void dump_dataset(const Config& config, Catalog& catalog, const DumpRequest& request, Rng rng);

}  // namespace rtrain
