#include <catch2/catch_test_macros.hpp>
#include <map>
#include <string>

#include "distributed/processors.h"
#include "support/scratch_folder.h"

namespace rtrain {
namespace {

constexpr const char* kV2Mount =
    "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
    "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";

// A folder that stands in for the root of the file system.
class CgroupFiles {
 public:
  explicit CgroupFiles(const std::map<std::string, std::string>& files) {
    for (const auto& [name, text] : files) {
      std::filesystem::create_directories((root() / name).parent_path());
      folder_.write(name, text);
    }
  }
  const Path& root() const { return folder_.path(); }

 private:
  test::ScratchFolder folder_;
};

}  // namespace

TEST_CASE("the tightest quota of a v2 group and those above it counts, rounded up") {
  const auto quota = [](const std::string& outer, const std::string& inner) {
    return cgroup_cpu_quota(CgroupFiles({{"proc/self/mountinfo", kV2Mount},
                                         {"proc/self/cgroup", "0::/pod/job:1\n"},
                                         {"sys/fs/cgroup/pod/cpu.max", outer},
                                         {"sys/fs/cgroup/pod/job:1/cpu.max", inner},
                                         {"sys/fs/cgroup/other/cpu.max", "100000 100000\n"}})
                                .root());
  };
  CHECK(quota("250000 100000\n", "max 100000\n") == 3);
  CHECK(quota("800000 100000\n", "100000 50000\n") == 2);
  CHECK(quota("max 100000\n", "1000 100000\n") == 1);
  CHECK_FALSE(quota("max 100000\n", "max 100000\n"));
  CHECK_FALSE(quota("", "5 0\n"));
}

TEST_CASE("a v1 quota is found where the mount starts at the container's own group") {
  const auto quota = [](const std::string& group, const std::string& microseconds) {
    return cgroup_cpu_quota(
        CgroupFiles({{"proc/self/mountinfo",
                      "30 25 0:26 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
                      "31 25 0:27 /docker/a /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
                      "32 25 0:28 /docker/a /my\\040groups rw master:9 - cgroup cgroup rw,cpu,cpuacct\n"},
                     {"proc/self/cgroup", "5:cpuset:/elsewhere\n4:cpu,cpuacct:" + group + "\n0::/\n"},
                     {"my groups/cpu.cfs_quota_us", microseconds},
                     {"my groups/cpu.cfs_period_us", "100000\n"}})
            .root());
  };
  CHECK(quota("/docker/a", "150000\n") == 2);
  CHECK(quota("/docker/a/inner", "400000\n") == 4);
  CHECK_FALSE(quota("/docker/a", "-1\n"));
  CHECK_FALSE(quota("/docker/b", "150000\n"));
}

TEST_CASE("the usable processors are the fewer of the quota and the affinity mask") {
  const auto usable = [](const std::string& limit) {
    return usable_processors(
        CgroupFiles(
            {{"proc/self/mountinfo", kV2Mount}, {"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", limit}})
            .root());
  };
  const int64_t in_mask = usable_processors(test::ScratchFolder().path());
  CHECK(in_mask >= 1);
  CHECK(usable("50000 100000\n") == 1);
  CHECK(usable("100000000 1000\n") == in_mask);
}

}  // namespace rtrain
