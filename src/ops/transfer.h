#pragma once

#include <ATen/core/Tensor.h>

#include "base/array.h"

// Between host arrays and tensors.
namespace rtrain {

at::ScalarType scalar_type_of(DType dtype);

// On the CPU the tensor shares the array's elements. To a GPU it goes through pinned memory, and the host does not
// wait.
at::Tensor to_tensor(const Array& array, at::Device device = at::kCPU);
inline at::Tensor to_device(std::vector<int64_t> indices, at::Device device) {
  return to_tensor(Array::of(std::move(indices)), device);
}

// Waits for the device. Shares the elements of a contiguous CPU tensor.
Array to_array(const at::Tensor& tensor);

}  // namespace rtrain
