#pragma once

#include <string>

#include "config/tree.h"

namespace rtrain::config {

// The config after one --set dotted.key=YAML_VALUE.
TreePtr with_assignment(const TreePtr& root, const std::string& assignment);

}  // namespace rtrain::config
