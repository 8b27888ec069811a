#include "ops/product.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/mm.h>

#include <utility>

#include "kernels/product.h"
#include "ops/paths.h"

namespace rtrain::ops {
namespace {

void multiply_by_kernel(const at::Tensor& result, const at::Tensor& a, const at::Tensor& b, const at::Tensor& start,
                        Sparse sparse) {
  TORCH_CHECK(a.size(1) == b.size(0) && result.sizes() == at::IntArrayRef({a.size(0), b.size(1)}), "cannot multiply ",
              a.sizes(), " by ", b.sizes(), " into ", result.sizes());
  TORCH_CHECK(!start.defined() || (start.is_contiguous() && start.size(-1) == b.size(1)), "cannot add ", start.sizes(),
              " to ", result.sizes());
  const auto with_unit_stride = [](const at::Tensor& x) {
    return x.stride(0) == 1 || x.stride(1) == 1 ? x : x.clone(at::MemoryFormat::Contiguous);
  };
  const auto factor = [](const at::Tensor& x) {
    return kernels::Factor{x.const_data_ptr<float>(), x.stride(0), x.stride(1)};
  };
  const at::Tensor left = with_unit_stride(a);
  const at::Tensor right = with_unit_stride(b);
  kernels::Product task{a.size(0), b.size(1), a.size(1), result.data_ptr<float>(), result.stride(0)};
  if (start.defined()) {
    task.start = start.const_data_ptr<float>();
    task.start_stride = start.is_same(result) ? task.stride : 0;
  }
  // The sparse kernel computes 64 columns at a time.
  constexpr int64_t kLeastWidth = 128;
  if (sparse == Sparse::kLeft && task.columns >= kLeastWidth) {
    kernels::multiply_sparse(factor(left), factor(right), task, false);
  } else if (sparse == Sparse::kRight && task.rows >= kLeastWidth && !start.defined()) {
    std::swap(task.rows, task.columns);
    kernels::multiply_sparse(factor(right).transposed(), factor(left).transposed(), task, true);
  } else {
    kernels::multiply(factor(left), factor(right), task);
  }
}

// result = start + a * b, where start is undefined, a bias or the result itself.
void multiply(at::Tensor result, const at::Tensor& a, const at::Tensor& b, const at::Tensor& start,
              Sparse sparse = Sparse::kNeither) {
  const at::ScalarType type = a.scalar_type();
  // Without instructions for it, ATen multiplies bfloat16 many times more slowly than float32.
  if (a.is_cpu() && type == at::kBFloat16 && !kernels::multiplies_bfloat16()) {
    multiply(result, widened(a), widened(b), start, sparse);
  } else if (result.scalar_type() != type) {
    start.is_same(result) ? result.add_(product(a, b)) : result.copy_(product(a, b, start, sparse));
  } else if (type == at::kFloat && takes_fast_path(a) && b.numel() > 0 && kernels::beats_library()) {
    multiply_by_kernel(result, a, b, start.defined() ? start.to(type) : start, sparse);
  } else if (start.defined()) {
    at::addmm_out(result, start.to(type), a, b);
  } else {
    at::mm_out(result, a, b);
  }
}

}  // namespace

at::Tensor product(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias, Sparse sparse) {
  at::Tensor result = a.new_empty({a.size(0), b.size(1)});
  multiply(result, a, b, bias, sparse);
  return result;
}

void write_product(const at::Tensor& result, const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias) {
  multiply(result, a, b, bias);
}

void add_product(const at::Tensor& sum, const at::Tensor& a, const at::Tensor& b) { multiply(sum, a, b, sum); }

}  // namespace rtrain::ops
