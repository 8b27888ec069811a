#pragma once

#include <ATen/core/Tensor.h>

#include "ops/cuda_path.h"

namespace rtrain::ops {

// Runs a task that both devices have a kernel for. The caller includes the CPU's header, which declares kernels::run.
template <typename Task>
void run_task(const Task& task, c10::Device device) {
  if (device.is_cpu()) {
    run(task);
  } else {
    launch(task, device);
  }
}

}  // namespace rtrain::ops
