#include "distributed/processors.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "base/take.h"

namespace rtrain {
namespace {

std::vector<std::string> split_fields(const std::string& text, char separator) {
  std::vector<std::string> fields;
  std::istringstream stream(text);
  for (std::string field; std::getline(stream, field, separator);) {
    fields.push_back(field);
  }
  return fields;
}

bool lists_cpu_controller(const std::string& list) { return std::ranges::count(split_fields(list, ','), "cpu") > 0; }

// The kernel writes a space in a mount's path as \040.
Path unescaped_path(std::string text) {
  for (size_t at = text.find('\\'); at != std::string::npos; at = text.find('\\', at + 1)) {
    const std::string digits = text.substr(at + 1, 3);
    if (digits.size() == 3 && digits.find_first_not_of("01234567") == std::string::npos) {
      text.replace(at, 4, 1, static_cast<char>(std::stoi(digits, nullptr, 8)));
    }
  }
  return text;
}

// A line of /proc/self/cgroup is ID:CONTROLLERS:PATH, and that of v2 has no controllers.
std::optional<Path> own_cgroup(const Path& root, bool is_v2) {
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string> fields = split_fields(line, ':');
    if (fields.size() >= 3 && (is_v2 ? fields[1].empty() : lists_cpu_controller(fields[1]))) {
      return line.substr(fields[0].size() + fields[1].size() + 2);
    }
  }
  return std::nullopt;
}

// A group without a limit has the quota "max" in v2, and -1 in v1.
std::optional<int64_t> quota_of_group(const Path& folder, bool is_v2) {
  std::string quota_text, period_text;
  if (is_v2) {
    std::ifstream(folder / "cpu.max") >> quota_text >> period_text;
  } else {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota_text;
    std::ifstream(folder / "cpu.cfs_period_us") >> period_text;
  }
  const int64_t quota = parse_integer(quota_text).value_or(0);
  const int64_t period = parse_integer(period_text).value_or(0);
  return quota > 0 && period > 0 ? std::optional((quota - 1) / period + 1) : std::nullopt;
}

// The quotas from the top of one mount down to the process's group. A line of /proc/self/mountinfo is
// ID PARENT DEVICE TOP_GROUP MOUNT_POINT OPTIONS [TAG...] - TYPE SOURCE CONTROLLERS.
std::vector<std::optional<int64_t>> quotas_in_mount(const Path& root, const std::string& line) {
  const std::vector<std::string> fields = split_fields(line, ' ');
  const auto dash = std::ranges::find(fields, "-");
  if (dash - fields.begin() < 6 || fields.end() - dash < 3) {
    return {};
  }
  const bool is_v2 = dash[1] == "cgroup2";
  if (!is_v2 && (dash[1] != "cgroup" || !lists_cpu_controller(fields.back()))) {
    return {};
  }
  // A container's mount often starts at the container's own group.
  const Path below = own_cgroup(root, is_v2).value_or("").lexically_relative(unescaped_path(fields[3]));
  if (below.empty() || *below.begin() == "..") {
    return {};
  }
  Path folder = root / unescaped_path(fields[4]).relative_path();
  std::vector<std::optional<int64_t>> quotas{quota_of_group(folder, is_v2)};
  for (const Path& name : below) {
    folder /= name;
    quotas.push_back(quota_of_group(folder, is_v2));
  }
  return quotas;
}

int64_t processors_in_affinity_mask() {
  cpu_set_t mask;
  // The call fails on a machine with more processors than the mask has bits.
  return sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask)
                                                       : std::max<int64_t>(1, std::thread::hardware_concurrency());
}

}  // namespace

std::optional<int64_t> cgroup_cpu_quota(const Path& root) {
  std::optional<int64_t> tightest;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    for (const std::optional<int64_t>& quota : quotas_in_mount(root, line)) {
      if (quota) {
        tightest = std::min(*quota, tightest.value_or(*quota));
      }
    }
  }
  return tightest;
}

int64_t usable_processors(const Path& root) {
  const int64_t allowed = processors_in_affinity_mask();
  return std::min(allowed, cgroup_cpu_quota(root).value_or(allowed));
}

}  // namespace rtrain
