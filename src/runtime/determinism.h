#pragma once

#include <c10/core/Device.h>

#include "runtime/failure.h"

// The top-level option `deterministic`: the same step on the same state gives the same bits, or fails.
namespace rtrain {

// For the whole process. Call it before the first computation on `device`.
void set_deterministic(bool wanted, c10::Device device);
bool is_deterministic();

// If `failure` is LibTorch refusing an operation that cannot repeat, says so in rtrain's words. With a known node
// that is an InputError; the node of an operation in the backward pass is left to the crash report.
void explain_refused_operation(Failure& failure);

}  // namespace rtrain
