#pragma once

#include "kernels/optimizer.h"

namespace rtrain::kernels {

void run(const GlobalNormTask& task);
void run(const AdamTask& task);

}  // namespace rtrain::kernels
