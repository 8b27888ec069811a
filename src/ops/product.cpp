#include "ops/product.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/mm.h>

#include <cstdlib>
#include <utility>

#include "kernels/cpu/bfloat16_product.h"
#include "kernels/cpu/product.h"
#include "ops/paths.h"

namespace rtrain::ops {
namespace {

void check_sizes(const at::Tensor& result, const at::Tensor& a, const at::Tensor& b, const at::Tensor& start) {
  TORCH_CHECK(a.size(1) == b.size(0) && result.sizes() == at::IntArrayRef({a.size(0), b.size(1)}), "cannot multiply ",
              a.sizes(), " by ", b.sizes(), " into ", result.sizes());
  TORCH_CHECK(!start.defined() || (start.is_contiguous() && start.size(-1) == b.size(1)), "cannot add ", start.sizes(),
              " to ", result.sizes());
}

at::Tensor with_unit_stride(const at::Tensor& x) {
  return x.stride(0) == 1 || x.stride(1) == 1 ? x : x.clone(at::MemoryFormat::Contiguous);
}

void multiply_bfloat16(const at::Tensor& result, const at::Tensor& a, const at::Tensor& b, const at::Tensor& start) {
  check_sizes(result, a, b, start);
  const auto factor = [](const at::Tensor& x) {
    return kernels::Bfloat16Factor{&x.const_data_ptr<at::BFloat16>()->x, x.stride(0), x.stride(1)};
  };
  kernels::multiply(factor(with_unit_stride(a)), factor(with_unit_stride(b)), a.size(1),
                    start.is_same(result) ? matrix_of(result) : kernels::Matrix{values_of(start)}, matrix_of(result));
}

void multiply_float32(const at::Tensor& result, const at::Tensor& a, const at::Tensor& b, const at::Tensor& start,
                      Sparse sparse) {
  check_sizes(result, a, b, start);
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
  const bool skips = kernels::skipping_zeros_pays();
  if (skips && sparse == Sparse::left && task.columns >= kLeastWidth) {
    kernels::multiply_sparse(factor(left), factor(right), task, false);
  } else if (skips && sparse == Sparse::right && task.rows >= kLeastWidth && !start.defined()) {
    std::swap(task.rows, task.columns);
    kernels::multiply_sparse(factor(right).transposed(), factor(left).transposed(), task, true);
  } else {
    kernels::multiply(factor(left), factor(right), task);
  }
}

// result = start + a * b, where start is undefined, a bias or the result itself.
void multiply(at::Tensor result, const at::Tensor& a, const at::Tensor& b, const at::Tensor& start,
              Sparse sparse = Sparse::neither) {
  const at::ScalarType type = a.scalar_type();
  const bool suits_kernels = takes_fast_path(a) && b.numel() > 0;
  // Without instructions for it, ATen multiplies bfloat16 many times more slowly than float32.
  if (a.is_cpu() && type == at::kBFloat16 && !kernels::multiplies_bfloat16()) {
    multiply(result, at_least_float32(a), at_least_float32(b), start, sparse);
  } else if (type == at::kBFloat16 && suits_kernels && !kernels::has_matrix_unit()) {
    multiply_bfloat16(result, a, b, start);
  } else if (result.scalar_type() != type && a.is_cuda() && !start.defined()) {
    at::mm_out(result, a, b, result.scalar_type());
  } else if (result.scalar_type() != type && a.is_cuda() && start.is_same(result)) {
    // Not all versions of LibTorch let addmm add to float32 from narrower factors.
    result.add_(at::mm(a, b, result.scalar_type()));
  } else if (result.scalar_type() != type) {
    start.is_same(result) ? result.add_(product(a, b)) : result.copy_(product(a, b, start, sparse));
  } else if (type == at::kFloat && suits_kernels && kernels::beats_library()) {
    multiply_float32(result, a, b, start.defined() ? start.to(type) : start, sparse);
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

void write_product(const at::Tensor& result, const at::Tensor& a, const at::Tensor& b) { multiply(result, a, b, {}); }

void add_product(const at::Tensor& sum, const at::Tensor& a, const at::Tensor& b) { multiply(sum, a, b, sum); }

void limit_product_caches() {
  for (const char* capacity : {"ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"}) {
    setenv(capacity, "128", /*replace=*/0);
  }
}

}  // namespace rtrain::ops
