#pragma once

#include "kernels/ctc_align.h"

namespace rtrain::kernels {

void run(const CtcAlignTask& task);

}  // namespace rtrain::kernels
