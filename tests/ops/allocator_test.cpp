#include "ops/allocator.h"

#include <ATen/ops/empty.h>

#include <catch2/catch_test_macros.hpp>
#include <random>
#include <vector>

namespace rtrain::test {
namespace {

TEST_CASE("tensors of ever new sizes do not overlap, and their memory levels off") {
  ops::keep_cpu_memory();
  const ops::CpuMemory before = ops::cpu_memory();
  std::mt19937 random(1);
  std::vector<at::Tensor> live(40);
  for (int64_t round = 0; round < 5000; ++round) {
    at::Tensor& x = live[random() % live.size()];
    if (x.defined()) {
      const int64_t* values = x.const_data_ptr<int64_t>();
      REQUIRE((values[0] == x.numel() && values[x.numel() - 1] == x.numel()));
    }
    x = at::empty({static_cast<int64_t>(1 + random() % 200000)}, at::kLong);
    x.data_ptr<int64_t>()[0] = x.data_ptr<int64_t>()[x.numel() - 1] = x.numel();
  }
  // At most 64 MB were in use at once, of 4 GB in all.
  CHECK(ops::cpu_memory().reserved - before.reserved <= 128 << 20);
  CHECK(ops::cpu_memory().in_use > before.in_use);
  live.clear();
  CHECK(ops::cpu_memory().in_use == before.in_use);
}

TEST_CASE("memory for a tensor that keeps growing is replaced, not piled up") {
  ops::keep_cpu_memory();
  const int64_t before = ops::cpu_memory().reserved;
  for (int64_t megabytes = 70; megabytes <= 100; ++megabytes) {
    CHECK(at::empty({megabytes << 20}, at::kByte).numel() == megabytes << 20);
  }
  CHECK(ops::cpu_memory().reserved - before <= 100 << 20);
}

TEST_CASE("a tensor too large for any memory is an error that can be caught") {
  ops::keep_cpu_memory();
  CHECK_THROWS_AS(at::empty({int64_t{1} << 60}, at::kByte), c10::Error);
  CHECK(at::empty({1 << 20}, at::kByte).fill_(1).all().item<bool>());
}

}  // namespace
}  // namespace rtrain::test
