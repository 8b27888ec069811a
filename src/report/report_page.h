#pragma once

#include <string>
#include <vector>

#include "report/run_record.h"

namespace rtrain {

// One HTML page, which loads nothing else, about these runs side by side.
std::string report_page(const std::vector<RunRecord>& runs);

}  // namespace rtrain
