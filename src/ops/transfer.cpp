#include "ops/transfer.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "ops/pinned_buffer.h"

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
  if (device.is_cpu()) {
    return at::from_blob(array.data(), array.shape(), [array](void*) {}, options);
  }
  ops::PinnedBuffer pinned(array.shape(), options.dtype().toScalarType(), device);
  std::memcpy(pinned.tensor().mutable_data_ptr(), array.data(), array.bytes().size());
  at::Tensor tensor = pinned.tensor().to(options.device(device), /*non_blocking=*/true);
  pinned.note_copy();
  return tensor;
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
