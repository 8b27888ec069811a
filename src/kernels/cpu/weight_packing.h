#pragma once

#include <cstdint>
#include <span>

#include "kernels/matrix.h"
#include "kernels/packed_weights.h"

namespace rtrain::kernels {

// Fills `packed` from a matrix with any strides. Packing the values of a packed matrix again gives the same bits, so a
// run with frozen int8 weights resumes exactly.
void pack_weights(Floats source, int64_t row_stride, int64_t column_stride, const PackedWeights& packed);

// Row i of the result becomes column columns[i]: an embedding that is also an output layer is held only once.
void unpack_columns(const PackedWeights& packed, std::span<const int64_t> columns, float* result);

}  // namespace rtrain::kernels
