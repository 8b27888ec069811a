#include "graph/parameter.h"

#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>

#include <cmath>
#include <span>

#include "ops/packed_matrix.h"

namespace rtrain {

namespace init {

Initializer zeros() {
  return [](at::Tensor& value, Rng&) { value.zero_(); };
}

Initializer ones() {
  return [](at::Tensor& value, Rng&) { value.fill_(1); };
}

Initializer glorot(double scale) {
  return [scale](at::Tensor& value, Rng& rng) {
    // A matrix is a filter [out, in, window...] with a window of one.
    const int64_t window = value.numel() / (value.size(0) * value.size(1));
    const double limit = scale * std::sqrt(6.0 / static_cast<double>((value.size(0) + value.size(1)) * window));
    for (float& element : std::span(value.data_ptr<float>(), value.numel())) {
      element = static_cast<float>(limit * (2 * rng.uniform() - 1));
    }
  };
}

}  // namespace init

void Parameter::assign(const at::Tensor& source) {
  TORCH_INTERNAL_ASSERT(source.sizes() == at::IntArrayRef(shape));
  using enum ops::WeightsType;
  const c10::NoGradGuard no_grad;
  const ops::WeightsType as_given = source.scalar_type() == at::kBFloat16 ? bfloat16 : float32;
  const ops::WeightsType type = role == Role::other ? float32 : storage.type.value_or(as_given);
  if (role != Role::other && (storage.prepacked || type == int8)) {
    packed = std::make_shared<ops::PackedMatrix>(role == Role::matrix ? source : source.t(), type, storage.device);
    return;
  }
  const at::ScalarType element = type == bfloat16 ? at::kBFloat16 : at::kFloat;
  if (!value.defined() || value.scalar_type() != element) {
    value = at::empty(shape, at::TensorOptions(storage.device).dtype(element));
  }
  value.copy_(source);
}

at::Tensor Parameter::dense() const {
  if (!packed) {
    return value;
  }
  return (role == Role::matrix ? packed->unpacked() : packed->unpacked().t()).contiguous();
}

at::Tensor Parameter::merged() const {
  at::Tensor values = dense().to(at::kFloat);
  if (!low_rank) {
    return values;
  }
  const at::Tensor term = low_rank->down->value.mm(low_rank->up->value);
  return values.add(role == Role::matrix ? term : term.t(), low_rank->scale);
}

Parameter::Copies& Parameter::current_copies() const {
  if (!copies.source.is_same(value) || copies.elements != value.const_data_ptr() ||
      copies.version != value._version()) {
    copies = {.source = value, .elements = value.const_data_ptr(), .version = value._version()};
  }
  return copies;
}

at::Tensor Parameter::cast_elements(at::ScalarType type) const {
  // A wider copy is not kept, since the values are held in bfloat16 to save that memory.
  if (value.scalar_type() == type || value.scalar_type() != at::kFloat) {
    return value.detach().to(type);
  }
  Copies& current = current_copies();
  if (!current.cast_elements.defined() || current.cast_elements.scalar_type() != type) {
    current.cast_elements = value.detach().to(type);
  }
  return current.cast_elements;
}

at::Tensor Parameter::cast(at::ScalarType type) const {
  if (value.scalar_type() == type || value.scalar_type() != at::kFloat) {
    return value.to(type);
  }
  // Only the elements are kept, since a node of autograd serves one backward pass.
  return ops::as_cast_of(value, cast_elements(type));
}

at::Tensor Parameter::kept_cast() const { return current_copies().cast_elements; }

void Parameter::keep_only_cast() const {
  copies.version = value._version();
  copies.packed.reset();
}

ops::Projection Parameter::projection(at::ScalarType type) const {
  ops::Projection result = base_projection(type);
  if (low_rank) {
    result.low_rank = {low_rank->down->cast(type), low_rank->up->cast(type), low_rank->scale};
  }
  return result;
}

ops::Projection Parameter::base_projection(at::ScalarType type) const {
  if (packed) {
    return {.packed = packed};
  }
  std::shared_ptr<const ops::PackedMatrix>& packed_copy = current_copies().packed;
  if (c10::GradMode::is_enabled() || !ops::packing_pays(value.device(), type)) {
    // No update frees that of a frozen matrix.
    packed_copy.reset();
    const bool transposed = role == Role::transposed_matrix;
    if (value.is_cuda() && value.scalar_type() == at::kFloat && type != at::kFloat) {
      return {.weight = cast_elements(type), .transposed = transposed, .uncast_weight = value};
    }
    return {.weight = cast(type), .transposed = transposed};
  }
  // Scoring and search between two epochs use the same values many times.
  if (!packed_copy) {
    packed_copy = std::make_shared<ops::PackedMatrix>(
        role == Role::matrix ? value : value.t(),
        type == at::kBFloat16 ? ops::WeightsType::bfloat16 : ops::WeightsType::float32, value.device());
  }
  return {.packed = packed_copy};
}

}  // namespace rtrain
