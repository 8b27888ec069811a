#pragma once

#include <c10/core/Device.h>

#include <functional>
#include <vector>

namespace rtrain::ops {

using Work = std::function<void()>;

// Captures each stage as a graph, and gives a function for each that replays it: the same kernels on the same memory,
// without the stage's host code. The stages first run once as a warm-up. The graphs of one GraphCapture share a memory
// pool, so replay all stages of one call before those of another. After an exception, replay none of its graphs.
using GraphCapture = std::function<std::vector<Work>(const std::vector<Work>& stages)>;

// Captures CUDA graphs, and leaves the device's random generator as it was.
GraphCapture cuda_graph_capture(c10::Device device);

}  // namespace rtrain::ops
