#pragma once

#include <string>

#include "report/html.h"

namespace rtrain {

// The hypothesis as it is written, with a mark on each wrong word and an empty one for each that is left out.
Html with_errors_marked(const std::string& hypothesis, const std::string& reference);

}  // namespace rtrain
