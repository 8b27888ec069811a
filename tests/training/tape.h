#pragma once

#include <cstdint>

#include "ops/graph_capture.h"

namespace rtrain::test {

struct TapeCounts {
  int64_t recordings = 0;
  int64_t plays = 0;
};

// What CUDA graphs do, on the CPU: it notes each ATen call with its very tensors and numbers, and a play makes these
// calls again into the same memory. Whatever the host computed stays as it was, and the capture's scratch memory is
// spoilt before each forward play. Only the plain paths can be recorded, without dropout.
ops::GraphCapture tape_capture(TapeCounts& counts);

}  // namespace rtrain::test
