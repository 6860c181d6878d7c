#include "base/machine.h"

#include <filesystem>

#include "support/support.h"

namespace ingot::test {
namespace {

using SystemFiles = std::map<std::string, std::string>;

template <class Read>
auto with_system(const SystemFiles& files, const Read& read) {
  const TemporaryFolder root;
  for (const auto& [path, contents] : files) {
    std::filesystem::create_directories(std::filesystem::path(root.path(path)).parent_path());
    root.write(path, contents);
  }
  return read(root.path());
}

std::optional<int> core_limit_with(const SystemFiles& files) { return with_system(files, cgroup_core_limit); }
int64_t memory_with(const SystemFiles& files) { return with_system(files, usable_memory_bytes); }

TEST(Machine, ReadsCgroupQuotas) {
  EXPECT_EQ(core_limit_with({}), std::nullopt);
  EXPECT_EQ(core_limit_with({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000\n"}}), std::nullopt);
  EXPECT_EQ(core_limit_with({{"proc/self/cgroup", "0::/pod/app\n"},
                             {"sys/fs/cgroup/pod/cpu.max", "250000 100000\n"},
                             {"sys/fs/cgroup/pod/app/cpu.max", "800000 100000\n"}}),
            3);
  for (const auto& [quota, limit] : {std::pair("50000\n", std::optional(1)), std::pair("-1\n", std::optional<int>())}) {
    EXPECT_EQ(core_limit_with({{"proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/unseen\n"},
                               {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", quota},
                               {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"}}),
              limit);
  }
}

TEST(Machine, ReadsCgroupMemoryLimits) {
  EXPECT_GT(memory_with({}), 1 << 28);
  EXPECT_EQ(memory_with({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/memory.max", "max\n"}}), memory_with({}));
  EXPECT_EQ(memory_with({{"proc/self/cgroup", "0::/pod/app\n"},
                         {"sys/fs/cgroup/pod/memory.max", "4096\n"},
                         {"sys/fs/cgroup/pod/app/memory.max", "8192\n"}}),
            4096);
  EXPECT_EQ(memory_with({{"proc/self/cgroup", "3:memory:/docker/unseen\n"},
                         {"sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n"}}),
            4096);
}

}  // namespace
}  // namespace ingot::test
