#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "stand_in/emulator/addresses.h"
#include "stand_in/emulator/block.h"
#include "stand_in/emulator/emulator.h"
#include "stand_in/emulator/events.h"
#include "stand_in/emulator/include/device_launch_parameters.h"
#include "stand_in/emulator/shared_memory.h"

namespace rtrain::emulator {
namespace {

// Those of compute capability 8.0 and later, for a kernel that asks for no more.
constexpr uint64_t kMaxThreads = 1024;
constexpr unsigned kMaxThreadsInZ = 64;
constexpr unsigned kMaxBlocksInX = (1U << 31) - 1;
constexpr unsigned kMaxBlocksInYOrZ = 65535;
constexpr size_t kMaxArgumentBytes = 4096;

// Filling shared memory takes longer than most blocks do, and a block that reads it too early is rarely the only one.
constexpr uint64_t kBlocksWithFreshMemory = 4;

thread_local std::string latest_fault;
LaunchObserver launch_observer;

uint64_t volume(dim3 size) { return uint64_t{size.x} * size.y * size.z; }

std::optional<std::string> broken_limit(const Launch& launch) {
  const dim3 blocks = launch.blocks;
  const dim3 threads = launch.threads;
  if (volume(threads) == 0 || volume(threads) > kMaxThreads || threads.z > kMaxThreadsInZ) {
    return fmt::format("a block cannot have {} x {} x {} threads", threads.x, threads.y, threads.z);
  }
  if (blocks.x > kMaxBlocksInX || blocks.y > kMaxBlocksInYOrZ || blocks.z > kMaxBlocksInYOrZ) {
    return fmt::format("a grid cannot have {} x {} x {} blocks", blocks.x, blocks.y, blocks.z);
  }
  if (launch.shared_bytes > kMaxSharedBytes) {
    return fmt::format("a block cannot have {} bytes of shared memory", launch.shared_bytes);
  }
  size_t argument_bytes = 0;
  for (const std::vector<std::byte>& argument : launch.arguments) {
    argument_bytes += argument.size();
  }
  if (argument_bytes > kMaxArgumentBytes) {
    return fmt::format("a kernel cannot have {} bytes of arguments", argument_bytes);
  }
  return std::nullopt;
}

// Linux maps everything far above any size or count, and other numbers hardly ever hit a mapped page.
bool is_host_address(uint64_t word) {
  constexpr uint64_t kPageBytes = 4096;
  unsigned char resident = 0;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  void* const page = reinterpret_cast<void*>(word / kPageBytes * kPageBytes);
  return word >> 44 != 0 && word >> 47 == 0 && mincore(page, 1, &resident) == 0;
}

std::optional<std::string> host_pointer_in(const Launch& launch) {
  for (size_t i = 0; i < launch.arguments.size(); ++i) {
    const std::vector<std::byte>& bytes = launch.arguments[i];
    for (size_t offset = 0; offset + sizeof(uint64_t) <= bytes.size(); offset += sizeof(uint64_t)) {
      uint64_t word = 0;
      std::memcpy(&word, &bytes[offset], sizeof word);
      if (is_host_address(word)) {
        return fmt::format("argument {} has a pointer to the host's memory at byte {}", i + 1, offset);
      }
    }
  }
  return std::nullopt;
}

bool reverse_order_wanted() {
  const char* order = std::getenv("RTRAIN_THREAD_ORDER");
  return order != nullptr && std::string_view(order) == "reverse";
}

std::optional<Stop> run_grid(const Launch& launch) {
  const bool reverse = reverse_order_wanted();
  const SharedMemory shared(reinterpret_cast<const void*>(launch.kernel), launch.shared_bytes);
  gridDim = launch.blocks;
  blockDim = launch.threads;
  const uint64_t count = volume(gridDim);
  for (uint64_t i = 0; i < count; ++i) {
    const uint64_t index = reverse ? count - 1 - i : i;
    blockIdx = {static_cast<unsigned>(index % gridDim.x), static_cast<unsigned>(index / gridDim.x % gridDim.y),
                static_cast<unsigned>(index / gridDim.x / gridDim.y)};
    if (i < kBlocksWithFreshMemory) {
      shared.fill_with_nan();
    }
    if (std::optional<Stop> stop = run_block(launch, reverse)) {
      return stop;
    }
    if ((i < kBlocksWithFreshMemory || i + 1 == count) && shared.written_past_its_end()) {
      return Stop{fmt::format("it writes past its {} bytes of dynamic shared memory", launch.shared_bytes)};
    }
  }
  return std::nullopt;
}

std::optional<Stop> check_and_run(Launch launch) {
  for (const auto check : {&broken_limit, &host_pointer_in}) {
    if (std::optional<std::string> reason = check(launch)) {
      return Stop{*reason};
    }
  }
  for (std::vector<std::byte>& argument : launch.arguments) {
    reveal_addresses(argument);
  }
  std::string one_word = fmt::format("rtrain::{}", launch.name);
  std::ranges::replace(one_word, ' ', '_');
  record(Event::launch, one_word);
  return device_has_failed() ? std::nullopt : run_grid(launch);
}

bool run_unobserved(const Launch& launch) {
  // Autograd launches from a thread of its own.
  static std::mutex one_at_a_time;
  const std::scoped_lock lock(one_at_a_time);
  const std::optional<Stop> stop = check_and_run(launch);
  if (stop && stop->trapped) {
    fail_device(fmt::format("{}: {}", launch.name, stop->reason));
  } else if (stop) {
    latest_fault = stop->reason;
    return false;
  }
  return true;
}

}  // namespace

std::vector<std::byte> bytes_at(const void* argument, size_t count) {
  return {static_cast<const std::byte*>(argument), static_cast<const std::byte*>(argument) + count};
}

bool run(const Launch& launch) {
  const bool succeeded = run_unobserved(launch);
  if (succeeded && launch_observer) {
    launch_observer([launch] {
      if (!run_unobserved(launch)) {
        throw std::runtime_error(latest_fault);
      }
    });
  }
  return succeeded;
}

const std::string& last_fault() { return latest_fault; }

void rtrain_observe_launches(LaunchObserver observer) { launch_observer = std::move(observer); }

}  // namespace rtrain::emulator
