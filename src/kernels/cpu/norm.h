#pragma once

#include "kernels/norm.h"

namespace rtrain::kernels {

void run(const NormTask& task);
void run(const NormBackwardTask& task);

}  // namespace rtrain::kernels
