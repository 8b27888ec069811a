#pragma once

#include "kernels/ngram.h"

namespace rtrain::kernels {

void run(const NgramScoresTask& task);

}  // namespace rtrain::kernels
