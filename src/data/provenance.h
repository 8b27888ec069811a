#pragma once

#include "base/digest.h"
#include "data/dataset.h"

namespace rtrain {

struct Provenance {
  Digest content{};
  std::optional<Indices> skipped_lines{};
};

}  // namespace rtrain
