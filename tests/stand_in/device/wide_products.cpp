#include "stand_in/device/cuda_only.h"

// Products of 16-bit factors with a float32 result.
namespace rtrain::stand_in {
namespace {

Results wide_product(const Arguments& arguments) {
  const at::Tensor left = arguments.tensor("self"), right = arguments.tensor("mat2");
  const at::ScalarType type = arguments["out_dtype"].toScalarType();
  TORCH_CHECK(left.scalar_type() == right.scalar_type(), "the factors of mm must have one type");
  TORCH_CHECK(type == left.scalar_type() || (type == at::kFloat && at::isReducedFloatingType(left.scalar_type())),
              "mm gives its factors' type, or float32 from 16 bits");
  return {left.to(type).mm(right.to(type))};
}

Results wide_product_into(const Arguments& arguments) {
  const at::Tensor product = wide_product(arguments)[0].toTensor(), result = arguments.tensor("out");
  TORCH_CHECK(result.scalar_type() == product.scalar_type() && result.sizes() == product.sizes(),
              "the result of mm must have its type and shape");
  return {result.copy_(product)};
}

const CudaOnly kWideProduct("aten::mm.dtype", &wide_product);
const CudaOnly kWideProductInto("aten::mm.dtype_out", &wide_product_into);

}  // namespace
}  // namespace rtrain::stand_in
