#pragma once

#include <ATen/core/Tensor.h>

namespace rtrain::ops {

// The base that Vaswani et al. (2017) chose, and that rotary positions took over.
constexpr double kSinusoidBase = 10000;

// Lowers the frequencies of rotary positions, so that a model reaches beyond the length that it was first trained on.
// A frequency's turns are its cycles within that length. One with few is divided by `factor`, one with many stays, and
// those in between are blended.
struct FrequencyScaling {
  enum class Kind {
    // Divides all (Chen et al., 2023).
    linear,
    // Blends by the number of turns (Grattafiori et al., 2024).
    llama3,
    // Blends by the frequency's index (Peng et al., 2023).
    yarn
  };

  Kind kind = Kind::linear;
  double factor = 1;
  double original_length = 1;
  double few_turns = 0;
  double many_turns = 0;
  // For yarn: whether the blend starts and ends at whole indices.
  bool truncate = true;
  // Multiplies the sines and cosines.
  double amplitude = 1;

  bool operator==(const FrequencyScaling&) const = default;
};

// Frequency i, from 0 to below `count`, is base^(-i / divisor) before scaling.
struct Frequencies {
  int64_t count = 0;
  int64_t divisor = 1;
  double base = kSinusoidBase;
  FrequencyScaling scaling{};

  bool operator==(const Frequencies&) const = default;
};

// [at least `positions`, 2 * count]: the sines of position * frequency, and then the cosines. A table is made once and
// never freed or changed, so a kernel or a recorded CUDA graph may keep its address.
const at::Tensor& sinusoids(const Frequencies& frequencies, int64_t positions, at::Device device,
                            at::ScalarType type = at::kFloat);

// The same for the positions from 1 - longest to longest - 1: a view of such a table.
at::Tensor signed_sinusoids(const Frequencies& frequencies, int64_t longest, at::Device device, at::ScalarType type);

}  // namespace rtrain::ops
