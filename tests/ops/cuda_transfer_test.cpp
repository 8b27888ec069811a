#include <ATen/DeviceAccelerator.h>

#include <catch2/catch_test_macros.hpp>
#include <set>

#include "ops/pinned_buffer.h"
#include "ops/transfer.h"
#include "support/cuda_device.h"

namespace rtrain {

TEST_CASE("uploads that follow each other keep their values, and do not wait", "[cuda]") {
  const at::Device device = test::cuda_device();
  std::vector<at::Tensor> uploaded;
  uploaded.reserve(50);
  {
    const test::DeviceLog log;
    for (int64_t i = 0; i < 50; ++i) {
      uploaded.push_back(to_device(std::vector<int64_t>(i * 37, i), device));
    }
    CHECK(log.lines("wait").empty());
  }
  for (int64_t i = 0; i < 50; ++i) {
    CHECK(uploaded[i].cpu().equal(to_device(std::vector<int64_t>(i * 37, i), at::kCPU)));
  }
}

TEST_CASE("pinned memory is used again for any type and a similar size, but never by two at once", "[cuda]") {
  const at::Device device = test::cuda_device();
  at::accelerator::synchronizeDevice(device.index());
  std::set<const void*> addresses;
  for (int64_t size = 3'000'000; size < 3'000'100; ++size) {
    const ops::PinnedBuffer floats({size}, at::kFloat, device), halves({2, size}, at::kHalf, device);
    REQUIRE(floats.tensor().data_ptr() != halves.tensor().data_ptr());
    addresses.insert({floats.tensor().data_ptr(), halves.tensor().data_ptr()});
  }
  CHECK(addresses.size() < 5);
}

}  // namespace rtrain
