#pragma once

#include "kernels/transducer.h"

namespace rtrain::kernels {

void run(const PairScoresTask& task);
void run(const PairGradientTask& task);
void run(const TransducerLatticeTask& task);

}  // namespace rtrain::kernels
