#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Allocator.h>

// The stand-in's memory. Each of its storages wraps one of the host, so that the CPU's operators can work on it.
// RTRAIN_STAND_IN_MEMORY limits it to that many bytes.
namespace rtrain::stand_in {

// New memory is NaN, or -1 as an integer.
c10::Allocator* device_allocator();
c10::Allocator* pinned_allocator();
bool is_pinned(const void* address);

// Fills a host storage from this byte on, as if it were new device memory.
void fill_with_nan(const c10::Storage& storage, size_t first_byte = 0);

// A host tensor on the memory of a device tensor.
at::Tensor host_view(const at::Tensor& on_device);
// A tensor with the type, sizes and strides of `like`, on another storage and its device.
at::Tensor view_of_storage(c10::Storage storage, const at::Tensor& like);
// Hands the memory of a host storage over to the device. Throws if it does not fit.
c10::Storage adopt(const c10::Storage& on_host, c10::Device device);
// After an operator has written to the host view of a tensor, and has perhaps resized it.
void follow_resize(const at::Tensor& on_device, const at::Tensor& view);

}  // namespace rtrain::stand_in
