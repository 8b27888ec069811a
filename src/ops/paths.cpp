#include "ops/paths.h"

#include <ATen/core/grad_mode.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

namespace rtrain::ops {
namespace {

thread_local int plain_scopes = 0;

bool plain_for_the_run() {
  static const char* const setting = std::getenv("RTRAIN_PLAIN");
  return setting != nullptr && std::string_view(setting) == "1";
}

bool suits_kernels(const at::Tensor& x) {
  return x.is_cpu() && (x.scalar_type() == at::kFloat || x.scalar_type() == at::kBFloat16);
}

kernels::FloatType float_type_of(const at::Tensor& x) {
  if (x.scalar_type() == at::kHalf && x.is_cuda()) {
    return kernels::FloatType::float16;
  }
  TORCH_INTERNAL_ASSERT(x.scalar_type() == at::kFloat || x.scalar_type() == at::kBFloat16);
  return x.scalar_type() == at::kFloat ? kernels::FloatType::float32 : kernels::FloatType::bfloat16;
}

}  // namespace

PlainPaths::PlainPaths() { ++plain_scopes; }
PlainPaths::~PlainPaths() { --plain_scopes; }

bool plain_paths_wanted() { return plain_scopes > 0 || plain_for_the_run(); }

bool takes_fast_path(const at::Tensor& x) { return suits_kernels(x) && x.numel() > 0 && !plain_paths_wanted(); }

bool needs_gradient(at::TensorList inputs) {
  return at::GradMode::is_enabled() &&
         std::ranges::any_of(inputs, [](const at::Tensor& x) { return x.defined() && x.requires_grad(); });
}

kernels::Floats first_element(const at::Tensor& x) { return {const_cast<void*>(x.const_data_ptr()), float_type_of(x)}; }

kernels::Floats values_of(const at::Tensor& x) {
  if (!x.defined()) {
    return {};
  }
  TORCH_INTERNAL_ASSERT(x.is_contiguous());
  return first_element(x);
}

kernels::Matrix matrix_of(const at::Tensor& x) {
  if (!x.defined()) {
    return {};
  }
  TORCH_INTERNAL_ASSERT(x.dim() == 2 && (x.stride(1) == 1 || x.size(1) <= 1));
  return {first_element(x), x.size(0), x.size(1), x.stride(0)};
}

float* floats_of(const at::Tensor& x) {
  const kernels::Floats values = values_of(x);
  TORCH_INTERNAL_ASSERT(values.is_float32());
  return static_cast<float*>(values.data);
}

at::Tensor as_rows(const at::Tensor& x) {
  if (x.dim() == 2) {
    return x.contiguous();
  }
  if (x.dim() == 0) {
    return x.view({1, 1});
  }
  return x.contiguous().view({c10::multiply_integers(x.sizes().slice(0, x.dim() - 1)), x.size(-1)});
}

at::Tensor with_rows_of(const at::Tensor& x, const at::Tensor& rows) {
  if (x.dim() == 2) {
    return rows;
  }
  std::vector<int64_t> sizes = x.sizes().vec();
  if (!sizes.empty()) {
    sizes.back() = rows.size(1);
  }
  return rows.view(sizes);
}

at::Tensor at_least_float32(const at::Tensor& x) {
  return at::isReducedFloatingType(x.scalar_type()) ? x.to(at::kFloat) : x;
}

}  // namespace rtrain::ops
