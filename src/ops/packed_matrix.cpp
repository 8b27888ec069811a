#include "ops/packed_matrix.h"

#include <ATen/EmptyTensor.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>

#include "kernels/cpu/bfloat16_product.h"
#include "kernels/cpu/packed_product.h"
#include "kernels/cpu/weight_packing.h"
#include "ops/paths.h"

namespace rtrain::ops {
namespace {

using kernels::WeightsType;

at::Tensor contiguous_float32(const at::Tensor& x) {
  const bool is_ready = !x.defined() || (x.scalar_type() == at::kFloat && x.is_contiguous());
  return is_ready ? x : x.to(at::kFloat).contiguous();
}

const float* floats_or_null(const at::Tensor& x) { return x.defined() ? x.const_data_ptr<float>() : nullptr; }

}  // namespace

PackedMatrix::PackedMatrix(const at::Tensor& matrix, WeightsType type, at::Device device)
    : weights_{type, matrix.size(0), matrix.size(1)} {
  constexpr int64_t kStripColumns = kernels::PackedWeights::kStripColumns;
  const at::ScalarType element = type == WeightsType::float32    ? at::kFloat
                                 : type == WeightsType::bfloat16 ? at::kBFloat16
                                                                 : at::kChar;
  lines_ = at::empty({weights_.strips(), weights_.lines_per_strip(), kStripColumns, weights_.rows_per_line()}, element);
  scales_ = at::empty({type == WeightsType::int8 ? weights_.strips() * kStripColumns : 0}, at::kFloat);
  sums_ = at::empty({scales_.size(0) * weights_.groups()}, at::kFloat);
  const auto point_to_tensors = [this] {
    weights_.lines = static_cast<char*>(lines_.data_ptr());
    weights_.scales = scales_.data_ptr<float>();
    weights_.sums = sums_.data_ptr<float>();
  };
  point_to_tensors();

  const bool is_bfloat16 = matrix.scalar_type() == at::kBFloat16;
  const at::Tensor source = matrix.detach().to(at::kCPU, is_bfloat16 ? at::kBFloat16 : at::kFloat);
  kernels::pack_weights(first_element(source), source.stride(0), source.stride(1), weights_);
  for (at::Tensor* tensor : {&lines_, &scales_, &sums_}) {
    *tensor = tensor->to(device);
  }
  point_to_tensors();
}

at::Tensor PackedMatrix::unpacked() const {
  const at::Tensor matrix =
      lines_.permute({1, 3, 0, 2}).flatten(2).flatten(0, 1).narrow(0, 0, in_size()).narrow(1, 0, out_size());
  return type() == WeightsType::int8 ? matrix * scales_.narrow(0, 0, out_size()) : matrix;
}

at::Tensor PackedMatrix::columns(const at::Tensor& labels) const {
  if (labels.is_cpu() && !plain_paths_wanted()) {
    at::Tensor result = at::detail::empty_cpu({labels.numel(), in_size()}, at::kFloat);
    kernels::unpack_columns(weights_, {labels.const_data_ptr<int64_t>(), static_cast<size_t>(labels.numel())},
                            result.mutable_data_ptr<float>());
    return result;
  }
  const int64_t width = lines_.size(2);
  const c10::List<std::optional<at::Tensor>> places(
      {std::optional(labels.div(width, "floor")), std::optional(labels.remainder(width))});
  const at::Tensor rows = lines_.transpose(1, 2).index(places).flatten(1).narrow(1, 0, in_size()).to(at::kFloat);
  return type() == WeightsType::int8 ? rows * scales_.index_select(0, labels).unsqueeze(1) : rows.contiguous();
}

at::Tensor PackedMatrix::multiply(const at::Tensor& x, const at::Tensor& bias, const at::Tensor& residual) const {
  TORCH_CHECK(x.dim() == 2 && x.size(1) == in_size() && (!bias.defined() || bias.numel() == out_size()) &&
                  (!residual.defined() || residual.numel() == x.size(0) * out_size()),
              "cannot multiply ", x.sizes(), " by [", in_size(), ", ", out_size(), "]");
  const at::Tensor result = at::detail::empty_cpu({x.size(0), out_size()}, at::kFloat);
  kernels::multiply({x.size(0), floats_or_null(contiguous_float32(x)), weights_,
                     floats_or_null(contiguous_float32(bias)), floats_or_null(contiguous_float32(residual)),
                     result.mutable_data_ptr<float>()});
  return x.scalar_type() == at::kFloat ? result : result.to(x.scalar_type());
}

bool packing_pays(at::Device device, at::ScalarType compute_type) {
  return device.is_cpu() && !plain_paths_wanted() &&
         (compute_type == at::kFloat || (compute_type == at::kBFloat16 && !kernels::multiplies_bfloat16()));
}

}  // namespace rtrain::ops
