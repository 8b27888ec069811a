#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "base/path.h"

namespace rtrain {

struct ZipMember {
  std::string name;
  std::span<const std::byte> bytes;
};

// Atomic and synced, without compression. The same members always give the same bytes.
void write_zip_file(const Path& file, const std::vector<ZipMember>& members);

}  // namespace rtrain
