#pragma once

#include "kernels/attention.h"

namespace rtrain::kernels {

void attend(const AttentionTask& task, const AttentionRows& rows);

// The part of attend() that serves the sequences with few queries. It leaves the results of the others as they are.
void attend_directly(const AttentionTask& task, const AttentionRows& rows);

// Computes the weights again, and writes the gradients of q, k and v and those of the positions. Not for a cache.
void attend_backward(const AttentionTask& task, const AttentionRows& rows, const AttentionRows& gradients,
                     const PositionGradients& position_gradients);

// Here k and v have a row for each query. Turns these keys, and writes them and their values to the last slots of each
// sequence.
void append_to_cache(const AttentionTask& task, const AttentionRows& rows);

void run(const CachedAttentionTask& task);

}  // namespace rtrain::kernels
