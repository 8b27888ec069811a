#pragma once

#include <cstdint>

#include "kernels/cpu/product.h"
#include "kernels/matrix.h"

// Matrix products of bfloat16 factors with AVX-512 BF16, summed in float32. LibTorch's generate code for each new
// shape, and a packed batch has a new number of rows at every step.
namespace rtrain::kernels {

using Bfloat16Factor = Strided<uint16_t>;

// Whether the processor has the instructions that multiply() needs.
bool multiplies_bfloat16();
// Whether it also has Intel's matrix unit, which only LibTorch's products use.
bool has_matrix_unit();

// result = start + a * b, for a depth of at least 1. `start` is null, a bias with a stride of 0, or the result itself.
// The number of threads does not change the result.
void multiply(Bfloat16Factor a, Bfloat16Factor b, int64_t depth, Matrix start, Matrix result);

}  // namespace rtrain::kernels
