#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <optional>

#include "kernels/packed_weights.h"

namespace rtrain::ops {

class PackedMatrix;

using kernels::WeightsType;

// x * matrix + bias, however the matrix is held. Every operation that multiplies by weights takes this type.
struct Projection {
  // Adds scale * (x * down) * up (Hu et al., 2021). Both have the type of the activations.
  struct LowRank {
    // [in, rank] and [rank, out].
    at::Tensor down;
    at::Tensor up;
    double scale = 1;
  };

  // [in, out], or [out, in] if transposed, in the type of the activations. Undefined if `packed` is set.
  at::Tensor weight{};
  // [out], in float32 or the type of the activations; undefined for none.
  at::Tensor bias{};
  bool transposed = false;
  // A matrix that takes no gradient: prepacked float32 or bfloat16, or int8.
  std::shared_ptr<const PackedMatrix> packed{};
  std::optional<LowRank> low_rank{};
  // These two save a GPU its casts, and may be undefined. The first is the float32 tensor that `weight` is a copy of,
  // and takes the gradient in its place. The second is a copy of `bias` in the type of the activations.
  at::Tensor uncast_weight{};
  at::Tensor cast_bias{};

  // Casts a float32 weight for activations of this type.
  static Projection from_float32(const at::Tensor& weight, at::ScalarType type);

  const at::Tensor& trained_weight() const { return uncast_weight.defined() ? uncast_weight : weight; }
  const at::Tensor& bias_for_product() const { return cast_bias.defined() ? cast_bias : bias; }
  int64_t in_size() const;
  int64_t out_size() const;
  // [in, out], with gradients, without the low-rank term. A packed matrix is unpacked for this, to the activations'
  // `type`.
  at::Tensor matrix(at::ScalarType type) const;
  // The same with the low-rank term added in.
  at::Tensor merged_matrix(at::ScalarType type) const;
};

// `cast`, which holds the values of `source` in another type, with its gradient flowing back to `source`.
at::Tensor as_cast_of(const at::Tensor& source, const at::Tensor& cast);

}  // namespace rtrain::ops
