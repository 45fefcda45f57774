#include "os/cgroup.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "os/cores.h"

namespace tw::os {
namespace {

/// A made-up /proc and /sys.
class Cgroups : public testing::Test {
 protected:
  ~Cgroups() override { remove_all(root_); }

  void put(const std::string& path, const std::string& text) const {
    create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text << '\n';
  }

  std::filesystem::path root_ =
      std::filesystem::temp_directory_path() / ("tilewright-cgroup-" + std::to_string(getpid()));
};

using PhysicalCores = Cgroups;

TEST_F(PhysicalCores, TheThreadsOfOneCoreCountOnce) {
  for (const std::string processor : {"0", "2"})
    put("sys/devices/system/cpu/cpu" + processor + "/topology/thread_siblings_list", "0,2");
  put("sys/devices/system/cpu/cpu1/topology/thread_siblings_list", "1,3");
  EXPECT_EQ(physical_cores(std::vector{0, 1, 2}, root_), 2);
  EXPECT_EQ(physical_cores(std::vector{0, 2}, root_), 1);
  EXPECT_EQ(physical_cores(std::vector{0, 8, 9}, root_), 3);
}

TEST_F(Cgroups, Version2TakesTheLeastOfAGroupAndThoseAboveIt) {
  put("proc/self/cgroup", "0::/user/job:1");
  put("proc/self/mountinfo", "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw");
  put("sys/fs/cgroup/user/job:1/memory.max", "max");
  put("sys/fs/cgroup/user/job:1/cpu.max", "max 100000");
  put("sys/fs/cgroup/other/memory.max", "1");
  EXPECT_FALSE(cgroup_memory_bytes(root_));
  EXPECT_FALSE(cgroup_cores(root_));

  put("sys/fs/cgroup/user/memory.max", "3000");
  put("sys/fs/cgroup/user/cpu.max", "800000 100000");
  put("sys/fs/cgroup/user/job:1/cpu.max", "125000 50000");
  EXPECT_EQ(cgroup_memory_bytes(root_), 3000);
  EXPECT_EQ(cgroup_cores(root_), 3);
}

TEST_F(Cgroups, Version1InAContainerThatMountsOnlyItsOwnGroup) {
  put("proc/self/cgroup", "5:cpuset:/\n4:memory:/docker/a b/job\n2:cpu,cpuacct:/docker/a b\n0::/");
  put("proc/self/mountinfo",
      "1 0 0:1 / /sys/cpuset rw - cgroup cgroup rw,cpuset\n"
      "2 0 0:2 /docker/a\\040b /sys/memory rw - cgroup cgroup rw,memory\n"
      "3 0 0:3 /docker/a\\040b /sys/cpu,cpuacct rw master:3 - cgroup cgroup rw,cpu,cpuacct\n"
      "4 0 0:2 /docker/other /mnt rw - cgroup cgroup rw,memory");
  put("sys/memory/memory.limit_in_bytes", "9223372036854771712");
  put("sys/memory/job/memory.limit_in_bytes", "5000");
  put("mnt/memory.limit_in_bytes", "1");
  put("sys/cpu,cpuacct/cpu.cfs_period_us", "100000");
  put("sys/cpu,cpuacct/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(cgroup_memory_bytes(root_), 5000);
  EXPECT_FALSE(cgroup_cores(root_));
  put("sys/cpu,cpuacct/cpu.cfs_quota_us", "20000");
  EXPECT_EQ(cgroup_cores(root_), 1);
}

TEST_F(Cgroups, NoneAtAll) {
  EXPECT_FALSE(cgroup_memory_bytes(root_));
  EXPECT_FALSE(cgroup_cores(root_));
}

}  // namespace
}  // namespace tw::os
