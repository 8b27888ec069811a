#pragma once

#include <cstdint>

#include "kernels/rotation.h"

namespace rtrain::kernels {

// Turns one head in place. The compiler vectorizes these loops.
inline void turn(const Rotation& rotation, int64_t position, float* __restrict head, float direction = 1) {
  const int64_t pairs = rotation.pairs;
  const float* __restrict sines = rotation.table + position * 2 * pairs;
  const float* __restrict cosines = sines + pairs;
  if (rotation.interleaved) {
    for (int64_t i = 0; i < pairs; ++i) {
      const float x = head[2 * i];
      const float y = head[2 * i + 1];
      head[2 * i] = x * cosines[i] - y * (sines[i] * direction);
      head[2 * i + 1] = y * cosines[i] + x * (sines[i] * direction);
    }
    return;
  }
  for (int64_t i = 0; i < pairs; ++i) {
    const float x = head[i];
    const float y = head[pairs + i];
    head[i] = x * cosines[i] - y * (sines[i] * direction);
    head[pairs + i] = y * cosines[i] + x * (sines[i] * direction);
  }
}

void run(const RotationTask& task);

}  // namespace rtrain::kernels
