#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "stand_in/emulator/include/vector_types.h"

// Runs the source of CUDA kernels on the host, one block after another, with a fiber for each thread. The headers in
// include/ take the place of CUDA's own, and are written on the functions here.
//
// Each warp runs as far as it can before the next one starts, so a missing barrier gives a wrong result in one of the
// two orders. RTRAIN_THREAD_ORDER=reverse makes blocks, warps and lanes run from the last to the first.
namespace rtrain::emulator {

constexpr int kWarpSize = 32;
constexpr size_t kMaxSharedBytes = 48 << 10;

struct Launch {
  const char* name = nullptr;
  dim3 blocks;
  dim3 threads;
  size_t shared_bytes = 0;
  void (*kernel)() = nullptr;
  // The bytes of each argument, with zeros for padding.
  std::vector<std::vector<std::byte>> arguments;
  // Calls the kernel with the arguments, as the types that they have.
  void (*call)(const Launch& launch) = nullptr;
};

std::vector<std::byte> bytes_at(const void* argument, size_t count);

// Gives false if the launch or the kernel breaks a rule of CUDA. last_fault() then says which.
bool run(const Launch& launch);
const std::string& last_fault();

// Is given, after each launch, a function that repeats it as the node of a CUDA graph would.
using LaunchObserver = std::function<void(std::function<void()> again)>;
// With C's linkage, since a test program can only look it up by name.
extern "C" void rtrain_observe_launches(LaunchObserver observer);

// The rest is for the threads of a running kernel. `line` tells one call in the source from another.

// Waits for all threads of the block, and counts those that came with a true predicate.
int meet_block(bool predicate, int line);

// RTRAIN_SKIP_BARRIER=FILE:LINE runs kernels as if that __syncthreads or __syncwarp were not in their source.
bool is_skipped(const char* file, int line);

struct WarpValues {
  const std::array<uint64_t, kWarpSize>* by_lane = nullptr;
  // A bit for each lane that took part.
  uint32_t lanes = 0;
  int own_lane = 0;
};

// Waits for the lanes in `mask` that have not returned, and gives the value that each came with.
WarpValues meet_warp(uint32_t mask, uint64_t value, int line);

// Ends the launch, because the kernel has broken a rule.
[[noreturn]] void fault(const std::string& reason);
// Ends the launch as a failed assertion does: the launch itself succeeds, and the device fails for good.
[[noreturn]] void trap(const std::string& reason);

}  // namespace rtrain::emulator
