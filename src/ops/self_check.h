#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>

#include "ops/cuda_path.h"

namespace rtrain::ops {

// Runs a trial on the GPU of `options`, and on the CPU's plain paths, and says what is wrong if they disagree. It waits
// for the device, leaves the random generators as they were, and passes on a lack of memory.
std::optional<std::string> find_disagreement(CudaPath::Trial trial, const at::TensorOptions& options);

}  // namespace rtrain::ops
