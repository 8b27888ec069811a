#pragma once

#include "kernels/ctc.h"

namespace rtrain::kernels {

void run(const CtcForward& task);

}  // namespace rtrain::kernels
