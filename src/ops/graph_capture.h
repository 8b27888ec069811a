#pragma once

#include <c10/core/Device.h>

#include <functional>
#include <vector>

namespace rtrain::ops {

using Work = std::function<void()>;

// Runs the stages once in order, so that they make whatever they keep, and then records their work on the device.
// Gives a function for each that repeats this work on the same memory, without running the stage's code. Recordings of
// one capture share their scratch memory, so all stages of one must be played before another starts. If it throws,
// none of its recordings may be played again.
using GraphCapture = std::function<std::vector<Work>(const std::vector<Work>& stages)>;

// Records CUDA graphs, and leaves the device's random generator as it was.
GraphCapture cuda_graph_capture(c10::Device device);

}  // namespace rtrain::ops
