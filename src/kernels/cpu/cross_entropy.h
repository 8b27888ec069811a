#pragma once

#include "kernels/cross_entropy.h"

namespace rtrain::kernels {

void run(const CrossEntropyTask& task);

}  // namespace rtrain::kernels
