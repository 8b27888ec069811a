#include "ops/transfer.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <array>

#include "base/error.h"

namespace rtrain {
namespace {

// In the order of DType.
constexpr std::array kScalarTypes{at::kBool, at::kByte, at::kChar, at::kUInt16,   at::kShort, at::kUInt32,
                                  at::kInt,  at::kLong, at::kHalf, at::kBFloat16, at::kFloat, at::kDouble};

}  // namespace

at::ScalarType scalar_type_of(DType dtype) {
  if (dtype == DType::string) {
    throw Error("a tensor cannot hold strings");
  }
  return kScalarTypes.at(size_t(dtype));
}

at::Tensor to_tensor(const Array& array, at::Device device) {
  const at::TensorOptions options = at::TensorOptions().dtype(scalar_type_of(array.dtype()));
  if (array.size() == 0) {
    return at::empty(array.shape(), options.device(device));
  }
  const at::Tensor host = at::from_blob(array.data(), array.shape(), [array](void*) {}, options);
  return device.is_cpu() ? host : host.pin_memory().to(options.device(device), /*non_blocking=*/true);
}

Array to_array(const at::Tensor& tensor) {
  const auto* type = std::ranges::find(kScalarTypes, tensor.scalar_type());
  if (type == kScalarTypes.end()) {
    throw Error("an array cannot hold {}", c10::toString(tensor.scalar_type()));
  }
  const auto host = std::make_shared<at::Tensor>(tensor.detach().cpu().contiguous());
  return {DType(type - kScalarTypes.begin()), host->sizes().vec(), std::shared_ptr<void>(host, host->data_ptr())};
}

}  // namespace rtrain
