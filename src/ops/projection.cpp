#include "ops/projection.h"

#include "ops/differentiable.h"
#include "ops/packed_matrix.h"
#include "ops/paths.h"

namespace rtrain::ops {

Projection Projection::from_float32(const at::Tensor& weight, at::ScalarType type) {
  return type == at::kFloat ? Projection{weight}
                            : Projection{.weight = weight.detach().to(type), .uncast_weight = weight};
}

int64_t Projection::in_size() const { return packed ? packed->in_size() : weight.size(transposed ? 1 : 0); }

int64_t Projection::out_size() const { return packed ? packed->out_size() : weight.size(transposed ? 0 : 1); }

at::Tensor Projection::matrix(at::ScalarType type) const {
  if (packed) {
    return packed->unpacked().to(type);
  }
  const at::Tensor tracked = needs_gradient({uncast_weight}) ? as_cast_of(uncast_weight, weight) : weight;
  return transposed ? tracked.t() : tracked;
}

at::Tensor Projection::merged_matrix(at::ScalarType type) const {
  return low_rank ? matrix(type).addmm(low_rank->down, low_rank->up, 1, low_rank->scale) : matrix(type);
}

at::Tensor as_cast_of(const at::Tensor& source, const at::Tensor& cast) {
  const auto backward = [type = source.scalar_type()](const at::Tensor& gradient, const Tensors&) -> Tensors {
    return {gradient.to(type)};
  };
  return differentiable({source}, [&]() -> ForwardResult { return {cast.variable_data(), {}, backward}; });
}

}  // namespace rtrain::ops
