#pragma once

#include <vector>

#include "report/chart.h"
#include "report/run_record.h"

namespace rtrain {

// The scores. One loss on several datasets shares a chart.
std::vector<Chart> charts_by_epoch(const std::vector<RunRecord>& runs);
// The losses, the rate, the gradient norm and the speed.
std::vector<Chart> charts_by_step(const std::vector<RunRecord>& runs);

}  // namespace rtrain
