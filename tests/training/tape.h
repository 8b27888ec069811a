#pragma once

#include <cstdint>

#include "ops/graph_capture.h"

namespace rtrain::test {

struct TapeCounts {
  int64_t recordings = 0;
  int64_t plays = 0;
};

// What CUDA graphs do, on the CPU or the stand-in: it notes each ATen call and each of the project's CUDA kernels with
// their very tensors and numbers, and a play makes these calls again into the same memory. Whatever the host computed
// stays as it was, and the capture's scratch memory is spoilt before each forward play. Of the CPU only the plain paths
// can be recorded, without dropout.
ops::GraphCapture tape_capture(TapeCounts& counts, c10::Device device = c10::kCPU);

}  // namespace rtrain::test
