#pragma once

#include <string>

#include "base/value.h"

namespace rtrain {

// A config file that is read back as `config`, which is in the form of Config::resolved.
std::string to_yaml(const Value& config);

}  // namespace rtrain
