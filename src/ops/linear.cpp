#include "ops/linear.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/linear.h>

#include <utility>
#include <vector>

#include "kernels/cpu/activation.h"
#include "kernels/cpu/rows.h"
#include "ops/branch.h"
#include "ops/column_sums.h"
#include "ops/differentiable.h"
#include "ops/low_rank.h"
#include "ops/packed_matrix.h"
#include "ops/paths.h"
#include "ops/product.h"
#include "ops/run_task.h"

namespace rtrain::ops {
namespace {

// The three products of a projection. It holds no tensor that autograd tracks, so a backward pass may keep it.
struct Products {
  explicit Products(const Projection& projection)
      : packed(projection.packed),
        transposed(projection.transposed),
        trains_weight(!packed && projection.trained_weight().requires_grad()),
        has_uncast_weight(projection.uncast_weight.defined()),
        low_rank_scale(projection.low_rank ? projection.low_rank->scale : 0) {}

  // x * weight + bias, where the bias may be undefined.
  at::Tensor project(const at::Tensor& x, const Projection& projection, const at::Tensor& bias) const {
    return packed ? packed->multiply(x, bias, {})
                  : product(x, projection.matrix(x.scalar_type()), bias, hint(sparse_input, false));
  }

  // The last product of a branch, with as much of what follows as it can add for nothing. What its low-rank term saves
  // comes after `saved`.
  Branch finish(const at::Tensor& x, const Projection& projection, const Residual& residual, Tensors saved,
                BackwardFunction backward) const {
    const bool masks = !draw_mask(residual.dropout, residual.scale).is_identity();
    Branch branch{{{}, std::move(saved), std::move(backward)}};
    branch.has_stream = packed && !masks;
    // On a GPU a kernel that runs anyway adds the bias in float32.
    branch.has_bias = x.is_cpu() || (!masks && !residual.stream.defined());
    branch.forward.result =
        branch.has_stream ? packed->multiply(x, projection.bias, residual.stream)
                          : project(x, projection, branch.has_bias ? projection.bias_for_product() : at::Tensor());
    append(branch.forward.saved, add_low_rank(branch.forward.result, x, projection));
    return branch;
  }

  at::Tensor weight_gradient(const at::Tensor& x, const at::Tensor& gradient) const {
    if (!trains_weight) {
      return {};
    }
    const auto [left, right] = transposed ? std::pair(gradient.t(), x) : std::pair(x.t(), gradient);
    if (has_uncast_weight) {
      at::Tensor result = x.new_empty({left.size(0), right.size(1)}, at::kFloat);
      write_product(result, left, right);
      return result;
    }
    return product(left, right, {},
                   transposed ? hint(sparse_gradient, sparse_input) : hint(sparse_input, sparse_gradient));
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
  bool has_uncast_weight;
  double low_rank_scale;
  bool sparse_input = false;
  bool sparse_gradient = false;
};

// Whether the residual can be added in the same pass as the mask.
bool joins_in_place(const at::Tensor& x, const Projection& projection, const at::Tensor& stream) {
  return !stream.defined() || (x.dim() == 2 && stream.dtype() == x.dtype() && stream.is_contiguous() &&
                               stream.sizes() == at::IntArrayRef({x.size(0), projection.out_size()}));
}

at::Tensor fast_linear(const at::Tensor& x, const Projection& projection, const Residual& residual) {
  const Products products(projection);
  const auto backward = [products, to_input = x.requires_grad()](const at::Tensor& gradient,
                                                                 const Tensors& saved) -> Tensors {
    const auto& [x, weight] = unpack_first<2>(saved);
    const LowRankBackward low_rank(saved, 2, products.low_rank_scale, gradient);
    Tensors gradients = {to_input ? products.input_gradient(weight, gradient) : at::Tensor(),
                         products.weight_gradient(x, gradient)};
    low_rank.add_to_input_gradient(gradients[0]);
    append(gradients, low_rank.gradients(x));
    return gradients;
  };
  const auto branch = [&] { return products.finish(x, projection, residual, {x, projection.weight}, backward); };
  Tensors inputs = {x, projection.trained_weight()};
  append(inputs, low_rank_inputs(projection));
  return join_branch(inputs, branch, projection.bias, residual);
}

// Keeps only the hidden layer's input: its output is computed again in the pass that finds the input's gradient.
at::Tensor fast_feed_forward(const at::Tensor& x, const Projection& in, const kernels::MaskedActivation& function,
                             const Projection& out, const Residual& residual) {
  const bool in_place = function.result_gives_slope();
  Products first(in);
  Products second(out);
  // At least half of a relu's results are zeros, and more as training goes on.
  first.sparse_gradient = second.sparse_input =
      function.activation == Activation::relu || function.activation == Activation::relu_square;
  // On the CPU the product adds the first bias, and on a GPU the activation's kernel does.
  const auto kernel_bias = [](const at::Tensor& bias) {
    return bias.defined() && bias.is_cuda() ? values_of(bias) : kernels::Floats{};
  };
  const auto backward = [=](const at::Tensor& gradient, const Tensors& saved) -> Tensors {
    const auto& [x, in_weight, in_bias, inner, out_weight] = unpack_first<5>(saved);
    const at::Tensor hidden_gradient = second.input_gradient(out_weight, gradient);
    const LowRankBackward out_low_rank(saved, 5 + LowRankBackward::kSaved, second.low_rank_scale, gradient);
    out_low_rank.add_to_input_gradient(hidden_gradient);
    const at::Tensor inner_gradient = function.gated ? inner.new_empty(inner.sizes()) : hidden_gradient;
    const bool needs_hidden = !in_place && (second.trains_weight || out_low_rank.is_present());
    const at::Tensor hidden = needs_hidden ? inner.new_empty(hidden_gradient.sizes()) : at::Tensor();
    const kernels::ActivationTask forward{function, matrix_of(inner), matrix_of(hidden),
                                          in_place ? kernels::Floats{} : kernel_bias(in_bias)};
    const int64_t parts = kernels::Tiles(x.size(0), hidden_gradient.size(1)).parts;
    const ColumnSums sums = in_bias.defined() ? ColumnSums(inner, parts, inner.size(1)) : ColumnSums();
    run_task(
        kernels::ActivationBackwardTask{forward, matrix_of(hidden_gradient), matrix_of(inner_gradient), sums.task()},
        x.device());
    Tensors gradients = {first.input_gradient(in_weight, inner_gradient), first.weight_gradient(x, inner_gradient),
                         sums.gradient_of(in_bias), second.weight_gradient(in_place ? inner : hidden, gradient)};
    const LowRankBackward in_low_rank(saved, 5, first.low_rank_scale, inner_gradient);
    in_low_rank.add_to_input_gradient(gradients[0]);
    append(gradients, in_low_rank.gradients(x));
    append(gradients, out_low_rank.gradients(in_place ? inner : hidden));
    return gradients;
  };
  const auto branch = [&] {
    const at::Tensor inner = first.project(x, in, x.is_cpu() ? in.bias : at::Tensor());
    Tensors saved = {x, in.weight, in.bias, inner, out.weight};
    append(saved, add_low_rank(inner, x, in));
    const at::Tensor hidden =
        in_place ? inner : x.new_empty({x.size(0), function.gated ? inner.size(1) / 2 : inner.size(1)});
    run_task(kernels::ActivationTask{function, matrix_of(inner), matrix_of(hidden), kernel_bias(in.bias)}, x.device());
    return second.finish(hidden, out, residual, std::move(saved), backward);
  };
  Tensors inputs = {x, in.trained_weight(), in.bias, out.trained_weight()};
  append(inputs, low_rank_inputs(in));
  append(inputs, low_rank_inputs(out));
  return join_branch(inputs, branch, out.bias, residual);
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

// As a Parameter gives it. Its float32 tensors are added to `inputs`.
Projection trial_projection(int64_t in, int64_t out, const at::TensorOptions& options, Tensors& inputs) {
  const at::TensorOptions uncast = options.dtype(at::kFloat);
  const at::Tensor weight = (trial_input({in, out}, uncast, inputs.size()) * 0.25).requires_grad_();
  const at::Tensor bias = trial_input({out}, uncast, inputs.size() + 1).requires_grad_();
  append(inputs, {weight, bias});
  Projection projection = Projection::from_float32(weight, options.dtype().toScalarType());
  projection.bias = bias;
  return projection;
}

// A bias that the product adds, and one that the residual's kernel does.
Tensors linear_trial(const at::TensorOptions& options) {
  const at::Tensor x = trial_input({9, 16}, options, 0).requires_grad_();
  Tensors inputs = {x};
  const at::Tensor hidden = linear(x, trial_projection(16, 24, options, inputs));
  const at::Tensor y = linear(hidden, trial_projection(24, 16, options, inputs), {x, {.rate = 0.25, .key = 1}});
  return with_gradients(y, inputs);
}

// With and without a gate. A relu's gradient would jump wherever a product rounds to the other side of 0.
Tensors feed_forward_trial(const at::TensorOptions& options) {
  at::Tensor x = trial_input({9, 16}, options, 0).requires_grad_();
  Tensors inputs = {x};
  for (const bool gated : {false, true}) {
    const FeedForward block{trial_projection(16, gated ? 48 : 24, options, inputs),
                            trial_projection(24, 16, options, inputs),
                            Activation::gelu,
                            gated ? std::optional(Activation::sigmoid) : std::nullopt,
                            {.rate = 0.25, .key = 1}};
    x = feed_forward(x, block, {x, {.rate = 0.25, .key = 2}});
  }
  return with_gradients(x, inputs);
}

const CudaPath kLinearPath("linear", &linear_trial);
const CudaPath kFeedForwardPath("feed_forward", &feed_forward_trial);

}  // namespace

at::Tensor linear(const at::Tensor& x, const Projection& projection, const Residual& residual) {
  if (!takes_fast_path(x) && (projection.packed || !kLinearPath.takes(x))) {
    const at::Tensor bias = projection.bias.defined() ? projection.bias.to(x.scalar_type()) : at::Tensor();
    at::Tensor y = at::linear(x, projection.matrix(x.scalar_type()).t(), bias);
    if (const std::optional<Projection::LowRank>& added = projection.low_rank) {
      y = y.add(x.matmul(added->down).matmul(added->up), added->scale);
    }
    return add_residual(y, residual);
  }
  if (!joins_in_place(x, projection, residual.stream)) {
    return add_residual(linear(x, projection), residual);
  }
  return with_rows_of(x, fast_linear(as_rows(x), projection, residual));
}

at::Tensor feed_forward(const at::Tensor& x, const FeedForward& block, const Residual& residual) {
  const bool fusable = x.dim() == 2 && has_kernel(block.activation) && (!block.gate || has_kernel(*block.gate)) &&
                       joins_in_place(x, block.out, residual.stream);
  const bool dense = !block.in.packed && !block.out.packed;
  if (fusable && (takes_fast_path(x) || (dense && kFeedForwardPath.takes(x)))) {
    Projection in = block.in;
    Projection out = block.out;
    kernels::MaskedActivation function{block.activation, block.gate.has_value(),
                                       block.gate.value_or(Activation::identity), draw_mask(block.dropout)};
    if (function.mask.shared_by_rows && dense && x.is_cpu() && !in.low_rank && !out.low_rank) {
      leave_out_dropped(x.size(0), in, function, out);
    }
    return fast_feed_forward(x, in, function, out, residual);
  }
  at::Tensor hidden = linear(x, block.in);
  hidden = block.gate ? activate_gated(hidden, block.activation, *block.gate) : activate(hidden, block.activation);
  return linear(dropout(hidden, block.dropout), block.out, residual);
}

}  // namespace rtrain::ops
