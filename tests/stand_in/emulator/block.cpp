#include "stand_in/emulator/block.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "stand_in/emulator/fiber.h"
#include "stand_in/emulator/include/device_launch_parameters.h"

uint3 threadIdx;
uint3 blockIdx;
dim3 blockDim;
dim3 gridDim;

namespace rtrain::emulator {
namespace {

enum class State : uint8_t { ready, at_warp_call, at_barrier, returned };

void run_threads_for_ever();

struct Thread {
  Fiber fiber{&run_threads_for_ever};
  uint3 index{};
  int lane = 0;
  State state = State::ready;
  // Of the call at which it waits.
  int line = 0;
  uint32_t mask = 0;
  uint64_t value = 0;
};

using Threads = std::span<const std::unique_ptr<Thread>>;

// There is one, as one block runs at a time. Its threads serve one block after another.
struct Block {
  std::vector<std::unique_ptr<Thread>> threads;
  const Launch* launch = nullptr;
  Thread* running = nullptr;
  std::optional<Stop> stop;
  // What the threads that go on have met: of the warp that runs, and at the last barrier.
  std::array<uint64_t, kWarpSize> warp_values{};
  int true_predicates = 0;
} block;

void run_threads_for_ever() {
  for (;;) {
    block.launch->call(*block.launch);
    block.running->state = State::returned;
    block.running->fiber.suspend();
  }
}

Thread& wait_as(State state, uint64_t value, int line) {
  Thread& thread = *block.running;
  thread.state = state;
  thread.value = value;
  thread.line = line;
  thread.fiber.suspend();
  return thread;
}

void stop_at(const Thread& thread, const std::string& reason, bool trapped = false) {
  block.stop = {fmt::format("block ({}, {}, {}), thread ({}, {}, {}): {}", blockIdx.x, blockIdx.y, blockIdx.z,
                            thread.index.x, thread.index.y, thread.index.z, reason),
                trapped};
}

[[noreturn]] void abandon_running_thread(const std::string& reason, bool trapped) {
  if (block.running == nullptr) {
    fmt::print(stderr, "in the host code of a CUDA source: {}\n", reason);
  } else {
    stop_at(*block.running, reason, trapped);
    block.running->fiber.suspend();
  }
  std::abort();
}

Threads prepare_threads(dim3 size) {
  const size_t count = size_t{size.x} * size.y * size.z;
  while (block.threads.size() < count) {
    block.threads.push_back(std::make_unique<Thread>());
  }
  size_t i = 0;
  for (unsigned z = 0; z < size.z; ++z) {
    for (unsigned y = 0; y < size.y; ++y) {
      for (unsigned x = 0; x < size.x; ++x, ++i) {
        Thread& thread = *block.threads[i];
        thread.index = {x, y, z};
        thread.lane = static_cast<int>(i % kWarpSize);
        thread.state = State::ready;
      }
    }
  }
  return Threads(block.threads).first(count);
}

// The lanes that meet `caller`, or none while one of them is somewhere else.
uint32_t lanes_that_meet(const Thread& caller, Threads warp) {
  uint32_t lanes = 0;
  for (const auto& other : warp) {
    if ((caller.mask >> other->lane & 1) == 0 || other->state == State::returned) {
      continue;
    }
    if (other->state != State::at_warp_call || other->line != caller.line || other->mask != caller.mask) {
      return 0;
    }
    lanes |= 1U << other->lane;
  }
  return lanes;
}

// Lets the lanes go on whose shuffle, vote or __syncwarp is complete, and says whether there were any.
bool complete_warp_calls(Threads warp) {
  const Thread* stuck = nullptr;
  bool completed = false;
  for (const auto& caller : warp) {
    if (caller->state != State::at_warp_call) {
      continue;
    }
    const uint32_t lanes = lanes_that_meet(*caller, warp);
    for (uint32_t rest = lanes; rest != 0; rest &= rest - 1) {
      Thread& thread = *warp[std::countr_zero(rest)];
      block.warp_values[thread.lane] = thread.value;
      thread.mask = lanes;
      thread.state = State::ready;
    }
    completed = completed || lanes != 0;
    stuck = lanes == 0 ? caller.get() : stuck;
  }
  if (stuck != nullptr && !completed) {
    stop_at(*stuck, fmt::format("not all lanes of the mask {:#010x} reach the shuffle, vote or __syncwarp in line {}",
                                stuck->mask, stuck->line));
  }
  return completed;
}

// Until each lane has returned or waits at a barrier.
void run_warp(Threads warp, bool reverse) {
  do {
    for (size_t i = 0; i < warp.size() && !block.stop; ++i) {
      Thread& thread = *warp[reverse ? warp.size() - 1 - i : i];
      if (thread.state == State::ready) {
        threadIdx = thread.index;
        block.running = &thread;
        thread.fiber.resume();
      }
    }
    block.running = nullptr;
  } while (!block.stop && complete_warp_calls(warp));
}

// Lets all threads pass the barrier, and says whether they were at one.
bool complete_barrier(Threads threads) {
  const auto first = std::ranges::find(threads, State::at_barrier, &Thread::state);
  if (first == threads.end()) {
    return false;
  }
  const int line = (*first)->line;
  block.true_predicates = 0;
  for (const auto& thread : threads) {
    if (thread->state != State::at_barrier || thread->line != line) {
      stop_at(*thread, fmt::format("it does not reach the __syncthreads in line {}, at which others wait", line));
      return false;
    }
    block.true_predicates += static_cast<int>(thread->value);
    thread->state = State::ready;
  }
  return true;
}

}  // namespace

std::optional<Stop> run_block(const Launch& launch, bool reverse) {
  block.launch = &launch;
  const Threads threads = prepare_threads(launch.threads);
  const size_t warps = (threads.size() + kWarpSize - 1) / kWarpSize;
  do {
    for (size_t i = 0; i < warps; ++i) {
      const size_t first = (reverse ? warps - 1 - i : i) * kWarpSize;
      run_warp(threads.subspan(first, std::min<size_t>(kWarpSize, threads.size() - first)), reverse);
    }
  } while (!block.stop && complete_barrier(threads));
  if (block.stop) {
    // They are in the middle of the kernel.
    block.threads.clear();
  }
  return std::exchange(block.stop, std::nullopt);
}

int meet_block(bool predicate, int line) {
  wait_as(State::at_barrier, predicate ? 1 : 0, line);
  return block.true_predicates;
}

bool is_skipped(const char* file, int line) {
  static const char* const skipped = std::getenv("RTRAIN_SKIP_BARRIER");
  return skipped != nullptr && (file + (':' + std::to_string(line))).ends_with(skipped);
}

WarpValues meet_warp(uint32_t mask, uint64_t value, int line) {
  if ((mask >> block.running->lane & 1) == 0) {
    fault(fmt::format("the mask {:#010x} in line {} leaves out the calling lane", mask, line));
  }
  block.running->mask = mask;
  const Thread& thread = wait_as(State::at_warp_call, value, line);
  return {&block.warp_values, thread.mask, thread.lane};
}

void fault(const std::string& reason) { abandon_running_thread(reason, /*trapped=*/false); }

void trap(const std::string& reason) { abandon_running_thread(reason, /*trapped=*/true); }

}  // namespace rtrain::emulator
