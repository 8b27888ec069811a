#include "ops/projection.h"

#include "ops/packed_matrix.h"

namespace rtrain::ops {

int64_t Projection::in_size() const { return packed ? packed->in_size() : weight.size(transposed ? 1 : 0); }

int64_t Projection::out_size() const { return packed ? packed->out_size() : weight.size(transposed ? 0 : 1); }

at::Tensor Projection::matrix(at::ScalarType type) const {
  if (packed) {
    return packed->unpacked().to(type);
  }
  return transposed ? weight.t() : weight;
}

}  // namespace rtrain::ops
