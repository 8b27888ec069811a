#include "distributed/rank_place.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <string_view>
#include <thread>

#include "base/log.h"
#include "base/take.h"
#include "base/text.h"

namespace rtrain {
namespace {

constexpr int64_t kLargestNumber = std::numeric_limits<int64_t>::max();

std::atomic<bool> claimed_failure = false;
std::atomic<bool> abandoned_threads = false;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string needed_variable(const char* name) {
  std::string value = variable(name);
  if (value.empty()) {
    throw InputError("the environment asks for several ranks, but {} is not set", name);
  }
  return value;
}

int64_t number(const char* name, int64_t lowest = 0, int64_t highest = kLargestNumber) {
  const std::string text = needed_variable(name);
  const std::optional<int64_t> value = parse_integer(text);
  if (!value || *value < lowest || *value > highest) {
    throw InputError("the environment variable {} is '{}'; use a whole number from {}{}", name, excerpt(text), lowest,
                     highest == kLargestNumber ? "" : fmt::format(" to {}", highest));
  }
  return *value;
}

int64_t number_or(int64_t fallback, const char* name, int64_t lowest = 0, int64_t highest = kLargestNumber) {
  return variable(name).empty() ? fallback : number(name, lowest, highest);
}

uint16_t port_or(int64_t fallback) {
  return static_cast<uint16_t>(number_or(fallback, "MASTER_PORT", 1, std::numeric_limits<uint16_t>::max()));
}

// `--nproc` sets the same variables as torchrun.
RankPlace torchrun_place() {
  RankPlace place{.size = number("WORLD_SIZE", 1)};
  if (place.size == 1) {
    return place;
  }
  place.rank = number("RANK", 0, place.size - 1);
  place.local_rank = number_or(0, "LOCAL_RANK", 0, place.size - 1);
  place.local_size = number_or(1, "LOCAL_WORLD_SIZE", 1, place.size);
  if (!variable(store_variable).empty()) {
    place.store_file = fmt::format("/proc/self/fd/{}", number(store_variable));
    return place;
  }
  place.host = needed_variable("MASTER_ADDR");
  place.port = port_or(29500);
  place.store_is_served = variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
  place.restarts = number_or(0, "TORCHELASTIC_RESTART_COUNT");
  return place;
}

// "rack[2-3]-gpu[07,09],spare" starts with "rack2-gpu07".
std::string first_host(std::string_view hosts) {
  std::string host;
  while (!hosts.empty() && hosts.front() != ',') {
    if (take_prefix(hosts, "[")) {
      host += hosts.substr(0, hosts.find_first_of(",-]"));
      hosts.remove_prefix(std::min(hosts.find(']'), hosts.size() - 1) + 1);
    } else {
      host += hosts.front();
      hosts.remove_prefix(1);
    }
  }
  return host;
}

// "4(x2),3" stands for three hosts with 4, 4 and 3 tasks.
int64_t tasks_on_host(int64_t host) {
  const std::string counts = needed_variable("SLURM_STEP_TASKS_PER_NODE");
  std::string_view rest = counts;
  int64_t hosts = 0;
  while (const std::optional<int64_t> tasks = take_number(rest)) {
    hosts += take_prefix(rest, "(x") ? take_number(rest).value_or(0) : 1;
    if (host < hosts && *tasks > 0) {
      return *tasks;
    }
    take_prefix(rest, ")");
    take_prefix(rest, ",");
  }
  throw InputError("the environment variable SLURM_STEP_TASKS_PER_NODE is '{}', which has no tasks for node {}",
                   excerpt(counts), host);
}

// Only srun sets the variables of a step; a batch script that asked for many tasks is still one process.
RankPlace slurm_place() {
  RankPlace place{.size = number_or(1, "SLURM_STEP_NUM_TASKS", 1), .size_variable = "SLURM_STEP_NUM_TASKS"};
  if (place.size == 1) {
    return place;
  }
  place.rank = number("SLURM_PROCID", 0, place.size - 1);
  place.local_size = tasks_on_host(number("SLURM_NODEID"));
  place.local_rank = number("SLURM_LOCALID", 0, place.local_size - 1);
  place.host = variable("MASTER_ADDR");
  if (place.host.empty()) {
    place.host = first_host(needed_variable("SLURM_STEP_NODELIST"));
  }
  // Steps that share a host get different ports, below those that the system hands out.
  const int64_t step = (number("SLURM_JOB_ID") % 12'000) + ((number_or(0, "SLURM_STEP_ID") % 12'000) * 1009);
  place.port = port_or(20'000 + (step % 12'000));
  return place;
}

bool has_launcher() { return !variable(failures_variable).empty(); }

}  // namespace

RankPlace RankPlace::from_environment() { return variable("WORLD_SIZE").empty() ? slurm_place() : torchrun_place(); }

int64_t record_failure(int descriptor, int64_t rank) {
  int64_t first = rank;
  if (write(descriptor, &rank, sizeof rank) < 0 || pread(descriptor, &first, sizeof first, 0) < 0) {
    return rank;
  }
  if (first == rank && isatty(STDERR_FILENO) != 0) {
    // The first rank's progress bar may be on this line.
    static_cast<void>(std::fputs("\r\033[K", stderr));
  }
  return first;
}

bool claim_failure() {
  if (has_launcher()) {
    const int64_t rank = number("RANK");
    if (record_failure(static_cast<int>(number(failures_variable)), rank) != rank) {
      return false;
    }
  }
  claimed_failure = true;
  return true;
}

bool has_claimed_failure() { return claimed_failure; }

int exit_after_lost_rank(const std::string& message) {
  if (has_launcher()) {
    // A launcher that knows the cause ends this process meanwhile.
    std::this_thread::sleep_for(std::chrono::seconds(5));
  }
  if (claim_failure()) {
    log::write(log::Level::error, message);
  }
  return 1;
}

void note_abandoned_threads() { abandoned_threads = true; }

bool has_abandoned_threads() { return abandoned_threads; }

}  // namespace rtrain
