#pragma once

#include <ATen/core/Generator.h>
#include <c10/core/Device.h>

#include <string_view>

// What LibTorch asks of CUDA's runtime: devices, streams, events and generators. All work is done at once, so streams
// only have names. RTRAIN_STAND_IN_DEVICES sets the number of devices, which is otherwise one.
namespace rtrain::stand_in {

c10::Device current_device();
const at::Generator& device_generator();

// Throws CUDA's error if an assertion on the device has failed.
void report_device_failure();
// Records that the host stalls, which is when it learns of a failure.
void wait_for_device(std::string_view cause);

}  // namespace rtrain::stand_in
