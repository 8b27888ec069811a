#include "ops/linear.h"

#include <ATen/ops/linear.h>

#include <vector>

#include "kernels/cpu/activation.h"
#include "kernels/cpu/rows.h"
#include "ops/column_sums.h"
#include "ops/differentiable.h"
#include "ops/packed_matrix.h"
#include "ops/paths.h"
#include "ops/product.h"

namespace rtrain::ops {
namespace {

// The three products of a projection. It holds no tensor that autograd tracks, so a backward pass may keep it.
struct Products {
  explicit Products(const Projection& projection)
      : packed(projection.packed),
        transposed(projection.transposed),
        trains_weight(!packed && projection.weight.requires_grad()) {}

  // stream + mask * (x * weight + bias)
  at::Tensor project(const at::Tensor& x, const Projection& projection, const kernels::Mask& mask = {},
                     const at::Tensor& stream = {}) const {
    if (packed && mask.is_identity()) {
      return packed->multiply(x, projection.bias, stream);
    }
    at::Tensor y = packed ? packed->multiply(x, projection.bias, {})
                          : product(x, projection.matrix(x.scalar_type()), projection.bias, hint(sparse_input, false));
    if (stream.defined() || !mask.is_identity()) {
      kernels::apply_mask(matrix_of(y), mask, matrix_of(stream), matrix_of(y));
    }
    return y;
  }

  at::Tensor weight_gradient(const at::Tensor& x, const at::Tensor& gradient) const {
    if (!trains_weight) {
      return {};
    }
    return transposed ? product(gradient.t(), x, {}, hint(sparse_gradient, sparse_input))
                      : product(x.t(), gradient, {}, hint(sparse_input, sparse_gradient));
  }

  at::Tensor input_gradient(const at::Tensor& weight, const at::Tensor& gradient) const {
    const Projection projection{.weight = weight, .transposed = transposed, .packed = packed};
    return product(gradient, projection.matrix(gradient.scalar_type()).t(), {}, hint(sparse_gradient, false));
  }

  static Sparse hint(bool left, bool right) {
    if (left) {
      return Sparse::left;
    }
    return right ? Sparse::right : Sparse::neither;
  }

  std::shared_ptr<const PackedMatrix> packed;
  bool transposed;
  bool trains_weight;
  bool sparse_input = false;
  bool sparse_gradient = false;
};

struct BranchGradients {
  at::Tensor product;
  at::Tensor bias;
};

// Back through the mask and the bias of project().
BranchGradients branch_gradients(const at::Tensor& gradient, const kernels::Mask& mask, const at::Tensor& bias) {
  if (mask.is_identity() && !bias.defined()) {
    return {gradient, {}};
  }
  const at::Tensor masked = mask.is_identity() ? at::Tensor() : gradient.new_empty(gradient.sizes());
  const std::vector<float> sums = kernels::sum_masked_rows(matrix_of(gradient), mask, matrix_of(masked));
  return {masked.defined() ? masked : gradient, gradient_like(bias, sums)};
}

// Whether the residual can be added in the same pass as the mask.
bool joins_in_place(const at::Tensor& x, const Projection& projection, const at::Tensor& stream) {
  return !stream.defined() || (x.dim() == 2 && stream.dtype() == x.dtype() && stream.is_contiguous() &&
                               stream.sizes() == at::IntArrayRef({x.size(0), projection.out_size()}));
}

at::Tensor fast_linear(const at::Tensor& x, const Projection& projection, const Residual& residual) {
  const kernels::Mask mask = draw_mask(residual.dropout, residual.scale);
  const Products products(projection);
  const auto backward = [mask, products, to_input = x.requires_grad()](const at::Tensor& gradient,
                                                                       const Tensors& saved) -> Tensors {
    const auto& [x, weight, bias] = unpack<3>(saved);
    const BranchGradients branch = branch_gradients(gradient, mask, bias);
    return {to_input ? products.input_gradient(weight, branch.product) : at::Tensor(),
            products.weight_gradient(x, branch.product), branch.bias, gradient};
  };
  return differentiable({x, projection.weight, projection.bias, residual.stream}, [&]() -> ForwardResult {
    return {products.project(x, projection, mask, residual.stream), {x, projection.weight, projection.bias}, backward};
  });
}

// Keeps only the hidden layer's input: its output is computed again in the pass that finds the input's gradient.
at::Tensor fast_feed_forward(const at::Tensor& x, const Projection& in, const kernels::MaskedActivation& function,
                             const Projection& out, const Residual& residual) {
  const kernels::Mask mask = draw_mask(residual.dropout, residual.scale);
  // A masked relu has the same slope at its result as at its input, so the result can stand for both.
  const bool in_place = function.activation == Activation::relu && !function.gated;
  Products first(in);
  Products second(out);
  // At least half of a relu's results are zeros, and more as training goes on.
  first.sparse_gradient = second.sparse_input =
      function.activation == Activation::relu || function.activation == Activation::relu_square;
  const auto backward = [=](const at::Tensor& gradient, const Tensors& saved) -> Tensors {
    const auto& [x, in_weight, in_bias, inner, out_weight, out_bias] = unpack<6>(saved);
    const BranchGradients branch = branch_gradients(gradient, mask, out_bias);
    const at::Tensor hidden_gradient = second.input_gradient(out_weight, branch.product);
    const at::Tensor inner_gradient = function.gated ? inner.new_empty(inner.sizes()) : hidden_gradient;
    const at::Tensor hidden = in_place ? at::Tensor() : inner.new_empty(hidden_gradient.sizes());
    const ColumnSums sums(inner, 0, inner.size(1));
    run(kernels::ActivationBackwardTask{{function, matrix_of(inner), matrix_of(hidden)},
                                        matrix_of(hidden_gradient),
                                        matrix_of(inner_gradient),
                                        sums.task()});
    return {first.input_gradient(in_weight, inner_gradient),
            first.weight_gradient(x, inner_gradient),
            sums.gradient_of(in_bias),
            second.weight_gradient(in_place ? inner : hidden, branch.product),
            branch.bias,
            gradient};
  };
  return differentiable({x, in.weight, in.bias, out.weight, out.bias, residual.stream}, [&]() -> ForwardResult {
    const at::Tensor inner = first.project(x, in);
    const at::Tensor hidden =
        in_place ? inner : x.new_empty({x.size(0), function.gated ? inner.size(1) / 2 : inner.size(1)});
    run(kernels::ActivationTask{function, matrix_of(inner), matrix_of(hidden)});
    return {second.project(hidden, out, mask, residual.stream),
            {x, in.weight, in.bias, inner, out.weight, out.bias},
            backward};
  });
}

at::Tensor copy_slices(const at::Tensor& x, int64_t dim, const std::vector<int64_t>& places) {
  std::vector<int64_t> sizes = x.sizes().vec();
  sizes[dim] = std::ssize(places);
  at::Tensor y = x.new_empty(sizes);
  (dim == x.dim() - 1 ? kernels::select_columns : kernels::select_rows)(matrix_of(as_rows(x)), places,
                                                                        matrix_of(as_rows(y)));
  return y;
}

// The slices of a vector or matrix at distinct `places`; a negative place gives zeros.
at::Tensor select_slices(const at::Tensor& x, int64_t dim, const std::vector<int64_t>& places) {
  if (!x.defined()) {
    return {};
  }
  std::vector<int64_t> sources(x.size(dim), -1);
  for (int64_t i = 0; i < std::ssize(places); ++i) {
    if (places[i] >= 0) {
      sources[places[i]] = i;
    }
  }
  const auto backward = [dim, sources](const at::Tensor& gradient, const Tensors&) -> Tensors {
    return {copy_slices(gradient, dim, sources)};
  };
  return differentiable({x}, [&]() -> ForwardResult { return {copy_slices(x, dim, places), {}, backward}; });
}

// Hidden units that are dropped for all rows need not be computed. Takes them out of the projections and the mask,
// where that saves more than the copies of the weights cost.
void leave_out_dropped(int64_t rows, Projection& in, kernels::MaskedActivation& function, Projection& out) {
  constexpr int64_t kRowsWorthACopy = 24;
  constexpr int64_t kUnitsAtOnce = 16;
  const int64_t size = out.in_size();
  std::vector<int64_t> units = kernels::kept_columns(function.mask, size);
  units.resize((units.size() + kUnitsAtOnce - 1) / kUnitsAtOnce * kUnitsAtOnce, -1);
  const int64_t kept = std::ssize(units);
  if (kept == 0 || (size - kept) * rows < kRowsWorthACopy * size) {
    return;
  }
  out.weight = select_slices(out.weight, out.transposed ? 1 : 0, units);
  for (int64_t i = 0; i < kept && function.gated; ++i) {
    units.push_back(units[i] < 0 ? -1 : units[i] + size);
  }
  in.weight = select_slices(in.weight, in.transposed ? 0 : 1, units);
  in.bias = select_slices(in.bias, 0, units);
  function.mask = {.scale = function.mask.scale};
}

}  // namespace

at::Tensor linear(const at::Tensor& x, const Projection& projection, const Residual& residual) {
  if (const std::optional<Projection::LowRank>& added = projection.low_rank) {
    Projection base = projection;
    base.low_rank.reset();
    const Residual onto_base{.stream = linear(x, base), .scale = added->scale};
    return add_residual(linear(linear(x, Projection{added->down}), Projection{added->up}, onto_base), residual);
  }
  if (!takes_fast_path(x)) {
    const at::Tensor bias = projection.bias.defined() ? projection.bias.to(x.scalar_type()) : at::Tensor();
    return add_residual(at::linear(x, projection.matrix(x.scalar_type()).t(), bias), residual);
  }
  if (!joins_in_place(x, projection, residual.stream)) {
    return add_residual(linear(x, projection), residual);
  }
  return with_rows_of(x, fast_linear(as_rows(x), projection, residual));
}

at::Tensor feed_forward(const at::Tensor& x, const FeedForward& block, const Residual& residual) {
  if (takes_fast_path(x) && x.dim() == 2 && has_kernel(block.activation) && (!block.gate || has_kernel(*block.gate)) &&
      !block.in.low_rank && !block.out.low_rank && joins_in_place(x, block.out, residual.stream)) {
    Projection in = block.in;
    Projection out = block.out;
    kernels::MaskedActivation function{block.activation, block.gate.has_value(),
                                       block.gate.value_or(Activation::identity), draw_mask(block.dropout)};
    if (function.mask.shared_by_rows && !in.packed && !out.packed) {
      leave_out_dropped(x.size(0), in, function, out);
    }
    return fast_feed_forward(x, in, function, out, residual);
  }
  at::Tensor hidden = linear(x, block.in);
  hidden = block.gate ? activate_gated(hidden, block.activation, *block.gate) : activate(hidden, block.activation);
  return linear(dropout(hidden, block.dropout), block.out, residual);
}

}  // namespace rtrain::ops
