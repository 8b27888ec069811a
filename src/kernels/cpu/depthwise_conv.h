#pragma once

#include "kernels/depthwise_conv.h"

namespace rtrain::kernels {

void run(const DepthwiseForward& task);
void run(const DepthwiseBackward& task);

}  // namespace rtrain::kernels
