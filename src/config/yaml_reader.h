#pragma once

#include <memory>
#include <string_view>

#include "config/tree.h"

namespace rtrain::config {

// One YAML document, with aliases and merge keys applied. An empty one is null.
TreePtr read_yaml(std::string_view bytes, const std::shared_ptr<const Source>& source);

}  // namespace rtrain::config
