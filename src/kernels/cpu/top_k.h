#pragma once

#include "kernels/top_k.h"

namespace rtrain::kernels {

void run(const TopKTask& task);

}  // namespace rtrain::kernels
