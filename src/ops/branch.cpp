#include "ops/branch.h"

#include "kernels/cpu/rows.h"
#include "kernels/norm.h"
#include "ops/column_sums.h"
#include "ops/norm.h"
#include "ops/paths.h"
#include "ops/run_task.h"

namespace rtrain::ops {
namespace {

// What the end of a branch saves, ahead of the branch's own tensors. The last four are there only with a norm.
struct JoinTensors {
  static constexpr std::ptrdiff_t kCount = 5;
  at::Tensor bias, sum, scale, norm_bias, statistics;
};

struct JoinGradients {
  at::Tensor branch, bias, stream, scale = {}, norm_bias = {};
};

at::Tensor new_unless_identity(const at::Tensor& gradient, const kernels::Mask& mask) {
  return mask.is_identity() ? at::Tensor() : gradient.new_empty(gradient.sizes());
}

// Also writes mask * gradient to `masked`, unless that is undefined.
at::Tensor masked_sums(const at::Tensor& gradient, const kernels::Mask& mask, const at::Tensor& masked,
                       const at::Tensor& bias) {
  const ColumnSums sums(gradient, kernels::Tiles(gradient.size(0), gradient.size(1)).parts, gradient.size(1));
  run_task(kernels::MaskedSumsTask{matrix_of(gradient), mask, matrix_of(masked), sums.task()}, gradient.device());
  return sums.gradient_of(bias);
}

JoinGradients back_through_mask(const at::Tensor& gradient, const kernels::Mask& mask, const at::Tensor& bias) {
  const at::Tensor masked = new_unless_identity(gradient, mask);
  JoinGradients gradients{masked.defined() ? masked : gradient, {}, gradient};
  if (bias.defined()) {
    gradients.bias = masked_sums(gradient, mask, masked, bias);
  } else if (masked.defined()) {
    run_task(kernels::ResidualTask{matrix_of(gradient), mask, {}, matrix_of(masked)}, gradient.device());
  }
  return gradients;
}

// `gradients` are those of the sum, which may be undefined, and of its norm.
JoinGradients back_through_norm(const Tensors& gradients, const kernels::Mask& mask, kernels::RowNorm norm,
                                const JoinTensors& saved) {
  const at::Tensor& sum = saved.sum;
  const at::Tensor stream = sum.new_empty(sum.sizes());
  const at::Tensor masked = new_unless_identity(stream, mask);
  norm.scale = values_of(saved.scale);
  kernels::NormBackwardTask task{norm,
                                 matrix_of(sum),
                                 floats_of(saved.statistics),
                                 matrix_of(gradients[1]),
                                 matrix_of(stream),
                                 {},
                                 {matrix_of(gradients[0]), mask, matrix_of(masked), saved.bias.defined()}};
  const ColumnSums sums(sum, kernels::NormTiles(sum.size(0), sum.size(1)).parts, sum.size(1), task.sets());
  task.sums = sums.task();
  launch(task, sum.device());
  return {masked.defined() ? masked : stream, sums.gradient_of(saved.bias, 2), stream, sums.gradient_of(saved.scale, 0),
          sums.gradient_of(saved.norm_bias, 1)};
}

// The sum is an output too, so both gradients come back.
Tensors residual_norm_trial(const at::TensorOptions& options) {
  constexpr int64_t kSize = 300;
  const auto input = [&](at::IntArrayRef sizes, at::ScalarType type, uint64_t seed) {
    return trial_input(sizes, options.dtype(type), seed).requires_grad_();
  };
  const at::ScalarType type = options.dtype().toScalarType();
  const at::Tensor y = input({7, kSize}, type, 1), stream = input({7, kSize}, type, 2);
  const at::Tensor bias = input({kSize}, at::kFloat, 3);
  NextNorm next{{input({kSize}, at::kFloat, 4), input({kSize}, at::kFloat, 5), 1e-5, true}};
  const Residual residual{stream, {.rate = 0.25, .key = 6}, 0.5, &next};
  const at::Tensor sum = y.is_cuda() ? join_branch(
                                           {y}, [&] { return Branch::of_input(y); }, bias, residual)
                                     : add_residual(y.add(bias).to(type), residual);
  return with_gradients(sum.add(next.of(sum)), {y, stream, bias, next.norm.scale, next.norm.bias});
}

const CudaPath kResidualNormPath("residual_norm", &residual_norm_trial);

bool takes_next_norm(const Residual& residual) {
  const at::Tensor& stream = residual.stream;
  return residual.next_norm != nullptr && stream.defined() && stream.size(1) <= kernels::NormTiles::kMostColumns &&
         residual.next_norm->norm.scale.numel() == stream.size(1) && kResidualNormPath.takes(stream);
}

}  // namespace

Branch Branch::of_input(const at::Tensor& x) {
  return {.forward = {x, {}, [](const at::Tensor& gradient, const Tensors&) { return Tensors{gradient}; }},
          .may_overwrite = false};
}

at::Tensor join_branch(const Tensors& inputs, const std::function<Branch()>& branch, const at::Tensor& bias,
                       const Residual& residual) {
  const kernels::Mask mask = draw_mask(residual.dropout, residual.scale);
  const bool with_norm = takes_next_norm(residual);
  const Norm norm = with_norm ? residual.next_norm->norm : Norm{};
  const kernels::RowNorm row_norm{norm.centred, static_cast<float>(norm.eps), values_of(norm.scale),
                                  values_of(norm.bias)};
  const at::Tensor trained_bias = needs_gradient({bias}) ? bias : at::Tensor();

  const auto forward = [&]() -> ForwardResults {
    Branch done = branch();
    const at::Tensor& y = done.forward.result;
    TORCH_CHECK(!bias.defined() || bias.numel() == y.size(1), "cannot add ", bias.sizes(), " to ", y.sizes());
    const at::Tensor sum = done.may_overwrite ? y : y.new_empty(y.sizes());
    const kernels::ResidualTask task{matrix_of(y), mask,
                                     done.has_stream ? kernels::Matrix{} : matrix_of(residual.stream), matrix_of(sum),
                                     done.has_bias ? kernels::Floats{} : values_of(bias)};
    ForwardResults all{{sum}, {trained_bias, {}, {}, {}, {}}, {}};
    if (with_norm) {
      const at::Tensor normalized = sum.new_empty(sum.sizes());
      const at::Tensor statistics = sum.new_empty({sum.size(0), 2}, at::kFloat);
      launch(kernels::NormTask{row_norm, task.y, matrix_of(normalized), floats_of(statistics), task}, sum.device());
      all.results.push_back(normalized);
      all.saved = {trained_bias, sum, norm.scale, norm.bias, statistics};
    } else if (task.stream || task.bias || !mask.is_identity() || !done.may_overwrite) {
      run_task(task, sum.device());
    }
    append(all.saved, done.forward.saved);
    all.backward = [mask, row_norm, backward = std::move(done.forward.backward)](const Tensors& gradients,
                                                                                 const Tensors& saved) {
      const JoinTensors own{saved[0], saved[1], saved[2], saved[3], saved[4]};
      const JoinGradients found = gradients.size() > 1 && gradients[1].defined()
                                      ? back_through_norm(gradients, mask, row_norm, own)
                                      : back_through_mask(gradients[0], mask, own.bias);
      Tensors of_inputs = backward(found.branch, {saved.begin() + JoinTensors::kCount, saved.end()});
      append(of_inputs, {found.bias, found.stream, found.scale, found.norm_bias});
      return of_inputs;
    };
    return all;
  };

  Tensors all_inputs = inputs;
  append(all_inputs, {bias, residual.stream, norm.scale, norm.bias});
  const Tensors results = differentiable_results(all_inputs, forward);
  if (with_norm) {
    residual.next_norm->result = results[1];
  }
  return results[0];
}

at::Tensor bias_gradient(const at::Tensor& gradient, const at::Tensor& bias) {
  return masked_sums(gradient, {}, {}, bias);
}

}  // namespace rtrain::ops
