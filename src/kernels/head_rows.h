#pragma once

#include <cstdint>

#include "kernels/host_device.h"
#include "kernels/matrix.h"

namespace rtrain::kernels {

// One of q, k and v within a projection that is laid out head by head.
struct HeadRows {
  Floats values;
  int64_t row_stride = 0;
  int64_t head_stride = 0;

  RTRAIN_HOST_DEVICE Floats at(int64_t row, int64_t head) const {
    return values + (row * row_stride + head * head_stride);
  }
};

}  // namespace rtrain::kernels
