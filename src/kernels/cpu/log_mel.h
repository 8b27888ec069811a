#pragma once

#include <cstdint>
#include <span>

namespace rtrain::kernels {

// Filter outputs are raised to this before the logarithm.
constexpr float kLeastMelEnergy = 1e-10F;

struct LogMelTask {
  std::span<const float> window;
  // A power of two, at least 4.
  int64_t fft_size;
  // [fft_size / 2 + 1, bands]
  const float* filters;
  int64_t bands;
  // Turns a natural logarithm into the wanted one.
  float log_scale;
};

// Writes [frames, bands] for the frames that begin at these samples.
void log_mel(const LogMelTask& task, const float* samples, std::span<const int64_t> starts, float* features);

}  // namespace rtrain::kernels
