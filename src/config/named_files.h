#pragma once

#include "config/scope.h"

namespace rtrain::config {

// Notes the files that a config names as inputs (base/input_files.h), also those that this command will not open.
void note_named_files(const Bound& root);

}  // namespace rtrain::config
