#pragma once

#include <cstdint>

// Small kernels, right ones and wrong ones, for the tests of the emulator.
namespace rtrain::test {

constexpr int kSampleThreads = 64;

enum class Sample : uint8_t {
  // These write one number for each thread.
  mirror,
  mirror_without_barrier,
  mirror_in_dynamic_memory,
  unwritten_shared_memory,
  shuffles,
  votes,
  // These break a rule.
  divergent_shuffle,
  shuffle_from_returned_lane,
  return_before_barrier,
  two_barriers,
  misaligned_load,
  past_dynamic_memory,
  too_many_threads,
  too_many_blocks,
  too_much_shared_memory,
  // It writes to element kSampleThreads.
  past_the_end,
};

void run_sample(Sample sample, float* values);
// Each thread copies its element from the address in `*table`.
void copy_through_table(const int64_t* table, float* values);

}  // namespace rtrain::test
