#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <optional>

#include "base/array.h"
#include "base/rng.h"
#include "ops/projection.h"

namespace rtrain {

// Fills a new float32 CPU tensor.
using Initializer = std::function<void(at::Tensor&, Rng&)>;

namespace init {
Initializer zeros();
Initializer ones();
// Uniform in +-scale * sqrt(6 / (fan_in + fan_out)).
Initializer glorot(double scale = 1);
}  // namespace init

// Declared when the graph is built. It has no values until it is loaded or initialized.
struct Parameter {
  // Only a matrix of a projection or an embedding can be held in another type than float32.
  enum class Role { other, matrix, transposed_matrix };

  // Where and how the values are held. Network::place decides that before they arrive.
  struct Storage {
    at::Device device = at::kCPU;
    // Of a matrix. Unset, it keeps bfloat16 if it is loaded from that, and is float32 otherwise.
    std::optional<ops::WeightsType> type = ops::WeightsType::float32;
    // Whether a matrix is held only in the order that the CPU's products read.
    bool prepacked = false;
  };

  // LoRA's term, see ops::Projection::LowRank.
  struct LowRank {
    const Parameter* down;
    const Parameter* up;
    double scale;
  };

  Shape shape;
  Initializer initializer{};
  // A matrix is [in, out], and a transposed one [out, in].
  Role role = Role::other;
  // A running statistic: saved, but never trained.
  bool is_buffer = false;
  // False for buffers, in nodes with `trainable: false`, and if it is frozen.
  bool trainable = true;
  // By `frozen` or `lora`. Then a running statistic does not move either.
  bool is_frozen = false;
  std::optional<LowRank> low_rank{};
  // Whether it is one of the two matrices of such a term.
  bool is_low_rank_factor = false;
  Storage storage{};
  // Always float32 if the parameter is being trained or is no matrix. Undefined while a matrix is packed.
  at::Tensor value{};
  std::shared_ptr<const ops::PackedMatrix> packed{};

  bool has_values() const { return value.defined() || packed != nullptr; }
  // Copies a tensor of this shape, of any type and with any strides, into the storage. `value` stays the same tensor
  // if there is one, so an optimizer can keep it.
  void assign(const at::Tensor& source);
  // The values in the declared shape, however they are held. It shares `value` if there is one.
  at::Tensor dense() const;
  // The same as float32, with the low-rank term added in.
  at::Tensor merged() const;

  // `value` in another type, with gradients flowing back. The copy is made once for each change of the values.
  at::Tensor cast(at::ScalarType type) const;
  // The same elements without gradients.
  at::Tensor cast_elements(at::ScalarType type) const;
  // A matrix as a projection without bias, for activations of this type.
  ops::Projection projection(at::ScalarType type) const;
  // The same without the low-rank term.
  ops::Projection base_projection(at::ScalarType type) const;
  // Frees the copies that `cast` and `projection` keep. Call it after a change that LibTorch's version counter misses,
  // as those of fused optimizers are.
  void drop_copies() const { copies = Copies{}; }

  // For an optimizer, which can renew the copy that `cast` keeps along with `value`. This gives its elements, or an
  // undefined tensor if there is none.
  at::Tensor kept_cast() const;
  // Call this once both have their new values. It frees the other copies.
  void keep_only_cast() const;

  // What `cast` and `projection` keep, and the tensor, elements and version of `value` that it was made from.
  struct Copies {
    at::Tensor source{};
    const void* elements = nullptr;
    int64_t version = 0;
    at::Tensor cast_elements{};
    std::shared_ptr<const ops::PackedMatrix> packed{};
  };
  Copies& current_copies() const;
  mutable Copies copies{};
};

}  // namespace rtrain
