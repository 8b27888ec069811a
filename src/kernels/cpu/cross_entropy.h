#pragma once

#include "kernels/cross_entropy.h"

namespace rtrain::kernels {

void run(const CrossEntropyTask& task);

// Rows 2i and 2i + 1 of the logits are two predictions of target i. The loss is the mean of their cross entropies. The
// gradient is that of the loss plus `consistency` times the mean of their two Kullback-Leibler divergences.
void run_on_pairs(const CrossEntropyTask& task, float consistency);

}  // namespace rtrain::kernels
