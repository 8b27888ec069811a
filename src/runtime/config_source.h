#pragma once

#include <string>
#include <vector>

#include "base/path.h"

namespace rtrain {

struct ConfigSource {
  Path file;
  // The values of --set.
  std::vector<std::string> assignments;
};

}  // namespace rtrain
