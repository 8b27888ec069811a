#include <ATen/DeviceAccelerator.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/_assert_async.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <c10/core/Event.h>
#include <c10/util/Logging.h>  // Before Catch2, whose CHECK must replace this one's.
#include <c10/util/ScopeExit.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>
#include <string>
#include <vector>

#include "stand_in/self_test/sample_kernels.h"
#include "support/cuda_device.h"

namespace rtrain::test {
namespace {

using Catch::Matchers::ContainsSubstring;

at::Tensor new_values() { return at::empty({kSampleThreads}, cuda_device()); }

at::Tensor result_of(Sample sample) {
  const at::Tensor values = new_values();
  run_sample(sample, values.data_ptr<float>());
  return values.cpu();
}

auto with_variable(const char* name, const char* value) {
  setenv(name, value, /*replace=*/1);
  return c10::make_scope_exit([name] { unsetenv(name); });
}

TEST_CASE("threads see each other's shared memory after a barrier, and only then") {
  const auto order = with_variable("RTRAIN_THREAD_ORDER", GENERATE("forward", "reverse"));
  const at::Tensor mirrored = at::arange(kSampleThreads, at::kFloat).flip(0);
  CHECK(result_of(Sample::mirror).equal(mirrored));
  CHECK(result_of(Sample::mirror_in_dynamic_memory).equal(mirrored));
  CHECK(result_of(Sample::unwritten_shared_memory).isnan().all().item<bool>());
  const at::Tensor too_early = result_of(Sample::mirror_without_barrier).isnan();
  CHECK(too_early.sum().item<int>() == kSampleThreads / 2);
  CHECK(too_early[0].item<bool>() == (std::string(std::getenv("RTRAIN_THREAD_ORDER")) == "forward"));
}

TEST_CASE("shuffles and votes give what CUDA's do") {
  const auto order = with_variable("RTRAIN_THREAD_ORDER", GENERATE("forward", "reverse"));
  const at::Tensor digits = result_of(Sample::shuffles);
  const float* last_group = digits.const_data_ptr<float>() + kSampleThreads - 8;
  CHECK(std::vector(last_group, last_group + 8) == std::vector<float>{3015, 3124, 3037, 3136, 3251, 3360, 3473, 3572});
  const at::Tensor votes = result_of(Sample::votes);
  CHECK(votes[0].item<int>() == 48);
  CHECK(votes[16].item<int>() == 40);
  CHECK(votes[48].item<int>() == 39);
}

TEST_CASE("a kernel that breaks a rule of CUDA is stopped, and the next one runs") {
  const auto [sample, reason] = GENERATE(table<Sample, std::string>({
      {Sample::divergent_shuffle, "not all lanes"},
      {Sample::shuffle_from_returned_lane, "thread (4, 0, 0): the shuffle"},
      {Sample::return_before_barrier, "thread (5, 0, 0): it does not reach the __syncthreads"},
      {Sample::two_barriers, "does not reach the __syncthreads"},
      {Sample::misaligned_load, "misaligned address"},
      {Sample::past_dynamic_memory, "past its 256 bytes"},
      {Sample::too_many_threads, "64 x 17 x 1 threads"},
      {Sample::too_many_blocks, "1 x 65536 x 1 blocks"},
      {Sample::too_much_shared_memory, "50176 bytes"},
  }));
  CHECK_THROWS_WITH(result_of(sample), ContainsSubstring(reason));
  CHECK(result_of(Sample::mirror)[0].item<int>() == kSampleThreads - 1);
}

TEST_CASE("a kernel takes the device's pointers, also from a table, and not the host's") {
  const at::Tensor source = at::arange(kSampleThreads, at::kFloat).to(cuda_device());
  const at::Tensor table = at::full({1}, reinterpret_cast<int64_t>(source.data_ptr()), at::kLong).to(cuda_device());
  const at::Tensor values = new_values();
  copy_through_table(table.data_ptr<int64_t>(), values.data_ptr<float>());
  CHECK(values.equal(source));

  std::vector<float> on_host(kSampleThreads);
  CHECK_THROWS_WITH(run_sample(Sample::mirror, on_host.data()), ContainsSubstring("pointer to the host's memory"));
}

TEST_CASE("new memory is NaN, and devices do not mix") {
  CHECK(new_values().isnan().all().item<bool>());
  CHECK_THROWS_WITH(new_values() + at::ones({kSampleThreads}), ContainsSubstring("same device"));
  CHECK_NOTHROW(new_values() + at::ones({}));
}

TEST_CASE("memory past the limit is refused until some is freed") {
  const auto limit = with_variable("RTRAIN_STAND_IN_MEMORY", "600");
  at::Tensor first = new_values();
  const at::Tensor second = new_values();
  CHECK_THROWS_AS(new_values(), c10::OutOfMemoryError);
  CHECK_THROWS_AS(second + 1, c10::OutOfMemoryError);
  first.reset();
  CHECK_NOTHROW(second + 1);
}

TEST_CASE("the log has launches, copies and waits, and no views or allocations") {
  const at::Tensor pinned = at::ones({kSampleThreads}).pin_memory();
  c10::Event event(c10::kCUDA);
  const DeviceLog log;
  const at::Tensor values = new_values().copy_(pinned, /*non_blocking=*/true);
  event.record(at::accelerator::getCurrentStream(0));
  run_sample(Sample::mirror, values.data_ptr<float>());
  event.synchronize();
  values.view({8, 8}).t()[0].sum().item();
  values.copy_(at::ones({kSampleThreads}), /*non_blocking=*/true);
  event.record(at::accelerator::getCurrentStream(0));
  event.synchronize();
  CHECK(log.lines() == std::vector<std::string>{"copy aten::copy_ cpu Float to cuda:0 Float [64]",
                                                "launch rtrain::sample", "launch aten::sum.dim_IntList Float[8]",
                                                "wait aten::_local_scalar_dense Float[]",
                                                "wait aten::copy_ cpu Float to cuda:0 Float [64]", "wait event"});
}

// Each of these ruins its process, so CTest starts it by itself and reads what it prints.

TEST_CASE("a failed assertion is reported by the next wait", "[.assertion]") {
  const at::Tensor values = new_values().zero_();
  CHECK_NOTHROW(at::_assert_async(values[0]));
  CHECK_NOTHROW(values + 1);
  CHECK_THROWS_WITH(values.cpu(), ContainsSubstring("CUDA error: device-side assert"));
}

TEST_CASE("AddressSanitizer sees a write past a tensor", "[.overflow]") { result_of(Sample::past_the_end); }

TEST_CASE("the host cannot read the device's memory", "[.read]") { CHECK(*new_values().data_ptr<float>() != 0); }

}  // namespace
}  // namespace rtrain::test
