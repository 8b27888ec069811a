#pragma once

#include <cstdint>

#include "stand_in/device/cuda_only.h"

namespace rtrain::stand_in {

// What one call of a LibTorch operator costs on a real GPU.
struct Cost {
  int64_t launches = 1;
  bool waits = false;
};

// One launch, unless the operator is known to differ. The lists follow LibTorch's CUDA sources; what cuBLAS, cuDNN and
// cuFFT start for one call of theirs counts as one.
Cost cost_of(const Arguments& call);

// Whether a GPU's result may differ from run to run even if deterministic algorithms are asked for.
bool is_never_deterministic(const Arguments& call);

}  // namespace rtrain::stand_in
