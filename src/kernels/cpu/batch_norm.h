#pragma once

#include "kernels/batch_norm.h"

namespace rtrain::kernels {

void run(const BatchMoments& task);
void run(const BatchNormForward& task);
void run(const BatchNormBackward& task);

}  // namespace rtrain::kernels
