#pragma once

#include <cstdint>
#include <optional>

#include "base/path.h"

// How many processors this process can keep busy. `root` is where /proc and /sys are found; tests give another.
namespace rtrain {

// The tightest CPU quota of the process's cgroup (v1 or v2) and of the groups above it, rounded up to whole
// processors. Nothing if there is none, or if the files cannot be read.
std::optional<int64_t> cgroup_cpu_quota(const Path& root = "/");

// The smaller of that quota and the size of the affinity mask. A container usually sees all of its host's processors,
// and with a thread for each of them it would spend most of its time throttled.
int64_t usable_processors(const Path& root = "/");

}  // namespace rtrain
