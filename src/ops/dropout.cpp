#include "ops/dropout.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/ones.h>

#include <cmath>

#include "kernels/cpu/rows.h"
#include "ops/branch.h"
#include "ops/cuda_path.h"
#include "ops/paths.h"

namespace rtrain::ops {
namespace {

// With zeros shifted in, as for unsigned integers.
at::Tensor shifted_right(const at::Tensor& bits, int distance) {
  return bits.bitwise_right_shift(distance).bitwise_and_((int64_t{1} << (8 * bits.element_size() - distance)) - 1);
}

at::Tensor plain_dropout(const at::Tensor& x, Dropout dropout) {
  if (dropout.rate == 0) {
    return x;
  }
  const kernels::Mask mask = draw_mask(dropout);
  const at::Tensor rows = as_rows(x);
  if (x.is_cpu()) {
    // The kernel draws the same mask many times faster.
    const at::Tensor factors = at::ones(rows.sizes(), at::kFloat);
    run(kernels::ResidualTask{matrix_of(factors), mask, {}, matrix_of(factors)});
    return x * factors.view(x.sizes()).to(x.scalar_type());
  }
  const auto places = [&](int64_t size) { return at::arange(size, x.options().dtype(at::kLong)); };
  const at::Tensor kept =
      kept_by(mask, places(mask.shared_by_rows ? 1 : rows.size(0)).unsqueeze(1), places(rows.size(1)));
  return (rows * kept * mask.scale).view(x.sizes());
}

at::Tensor fast_add_residual(const at::Tensor& y, Residual residual) {
  const at::Tensor rows = as_rows(y);
  residual.stream = residual.stream.defined() ? as_rows(residual.stream) : at::Tensor();
  residual.next_norm = y.dim() == 2 ? residual.next_norm : nullptr;
  return with_rows_of(y, join_branch({rows}, [&] { return Branch::of_input(rows); }, {}, residual));
}

// A mask for each element with a stream, and one for all rows without.
Tensors residual_trial(const at::TensorOptions& options) {
  const at::Tensor y = trial_input({9, 43}, options, 1).requires_grad_();
  const at::Tensor stream = trial_input({9, 43}, options, 2).requires_grad_();
  const at::Tensor sum = add_residual(y, {stream, {.rate = 0.25, .key = 3}, 0.5});
  return with_gradients(dropout(sum, {.rate = 0.25, .shared_by_rows = true, .key = 4}), {y, stream});
}

const CudaPath kResidualPath("residual", &residual_trial);

}  // namespace

kernels::Mask draw_mask(Dropout dropout, double scale) {
  if (dropout.rate == 0) {
    return {.scale = static_cast<float>(scale)};
  }
  return {.key = dropout.key,
          .key_offset = dropout.key_offset,
          .threshold = static_cast<int32_t>(std::lround(std::ldexp(dropout.rate, kernels::Mask::kBits))),
          .scale = dropout.rate < 1 ? static_cast<float>(scale / (1 - dropout.rate)) : 0,
          .shared_by_rows = dropout.shared_by_rows};
}

// The steps of kernels::RowDraws. Signed integers wrap around as unsigned ones do.
at::Tensor kept_by(const kernels::Mask& mask, const at::Tensor& rows, const at::Tensor& columns) {
  const auto wide = [](uint64_t bits) { return static_cast<int64_t>(bits); };
  at::Tensor key = rows * wide(mask.shared_by_rows ? 0 : kernels::Mask::kRowStep) + wide(mask.key);
  if (mask.key_offset != nullptr) {
    key += at::for_blob(const_cast<uint64_t*>(mask.key_offset), {1})
               .options(rows.options())
               .target_device(rows.device())
               .make_tensor();
  }
  key = (key ^ shifted_right(key, 30)) * wide(0xbf58476d1ce4e5b9U);
  key = (key ^ shifted_right(key, 27)) * wide(0x94d049bb133111ebU);
  key = key ^ shifted_right(key, 31);

  const auto narrow = [](uint32_t bits) { return static_cast<int32_t>(bits); };
  at::Tensor bits = (columns.to(at::kInt) + key.to(at::kInt)).mul_(narrow(0x9e3779b1U));
  bits.bitwise_xor_(shifted_right(bits, 16)).bitwise_xor_(shifted_right(key, 32).to(at::kInt));
  bits.mul_(narrow(0x85ebca6bU)).bitwise_xor_(shifted_right(bits, 13)).mul_(narrow(0xc2b2ae35U));
  return shifted_right(bits, 32 - kernels::Mask::kBits) >= mask.threshold;
}

at::Tensor dropout(const at::Tensor& x, Dropout dropout) { return add_residual(x, {.dropout = dropout}); }

at::Tensor add_residual(const at::Tensor& y, const Residual& residual) {
  const at::Tensor& stream = residual.stream;
  if (!stream.defined() && residual.dropout.rate == 0 && residual.scale == 1) {
    return y;
  }
  const bool alike = !stream.defined() || (stream.sizes() == y.sizes() && stream.dtype() == y.dtype());
  if (alike && (takes_fast_path(y) || kResidualPath.takes(y))) {
    return fast_add_residual(y, residual);
  }
  const at::Tensor dropped = plain_dropout(y, residual.dropout);
  if (stream.defined()) {
    return stream.add(dropped, residual.scale);
  }
  return residual.scale == 1 ? dropped : dropped * residual.scale;
}

}  // namespace rtrain::ops
