#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "kernels/cuda/pack.cuh"
#include "kernels/mask.h"

namespace rtrain::kernels::cuda {

// The same mask with its offset read into its key. Call it before a loop over rows, which then needs no load for it.
__device__ __forceinline__ Mask resolved(Mask mask) {
  if (mask.key_offset != nullptr) {
    mask.key += *mask.key_offset;
  }
  mask.key_offset = nullptr;
  return mask;
}

__device__ __forceinline__ float mask_factor(const Mask& mask, const RowDraws& draws, uint32_t column) {
  return static_cast<int32_t>(draws.at(column)) < mask.threshold ? 0 : mask.scale;
}

// The factors of a row from `column` on.
__device__ __forceinline__ Pack mask_factors(const Mask& mask, int64_t row, uint32_t column) {
  if (mask.threshold == 0) {
    return filled(mask.scale);
  }
  const RowDraws draws(mask, row);
  return make_pack([&](int i) { return mask_factor(mask, draws, column + i); });
}

}  // namespace rtrain::kernels::cuda
