#pragma once

#include "kernels/activation.h"

namespace rtrain::kernels {

void run(const ActivationTask& task);
void run(const ActivationBackwardTask& task);

}  // namespace rtrain::kernels
