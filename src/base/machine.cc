#include "base/machine.h"

#include <fmt/core.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "base/shape.h"

namespace ingot {
namespace {

/// The folders of this process's groups under a controller. A container may see its own group as the root of the
/// mount, so every ancestor is listed.
std::vector<std::string> cgroup_folders(const std::string& root, std::string_view controller) {
  std::vector<std::string> folders;
  std::ifstream groups(root + "/proc/self/cgroup");
  // Lines are "id:controllers:path". Version 2 has one line, with no controllers.
  for (std::string id, controllers, path;
       std::getline(groups, id, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    const bool is_listed = fmt::format(",{},", controllers).find(fmt::format(",{},", controller)) != std::string::npos;
    if (!controllers.empty() && !is_listed) continue;
    for (size_t end = path.size(); end != std::string::npos; end = path.rfind('/')) {
      path.resize(end);
      folders.push_back(fmt::format("{}/sys/fs/cgroup/{}{}", root, controllers, path));
    }
  }
  return folders;
}

std::optional<int> quota_in(const std::string& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    quota = leading_number(folder + "/cpu.cfs_quota_us");
    period = leading_number(folder + "/cpu.cfs_period_us");
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<int64_t>(ceil_div(quota, period), CPU_SETSIZE));
}

}  // namespace

int64_t leading_number(const std::string& path) {
  int64_t number = 0;
  std::ifstream(path) >> number;
  return number;
}

std::vector<int> allowed_cores() {
  std::array<cpu_set_t, 8> mask{};
  std::vector<int> cores;
  if (sched_getaffinity(0, sizeof(mask), mask.data()) != 0) return {0};
  for (int core = 0; core < static_cast<int>(mask.size()) * CPU_SETSIZE; ++core) {
    if (CPU_ISSET_S(core, sizeof(mask), mask.data())) cores.push_back(core);
  }
  std::stable_partition(cores.begin(), cores.end(), [](int core) {
    return leading_number(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", core)) == core;
  });
  return cores;
}

std::optional<int> cgroup_core_limit(const std::string& root) {
  std::optional<int> limit;
  for (const std::string& folder : cgroup_folders(root, "cpu")) {
    if (const auto quota = quota_in(folder)) limit = std::min(*quota, limit.value_or(*quota));
  }
  return limit;
}

int usable_core_count() {
  const int allowed = static_cast<int>(allowed_cores().size());
  return std::min(allowed, cgroup_core_limit().value_or(allowed));
}

void pin(std::thread& thread, int core) {
  std::array<cpu_set_t, 8> mask{};
  CPU_SET_S(core, sizeof(mask), mask.data());
  pthread_setaffinity_np(thread.native_handle(), sizeof(mask), mask.data());
}

int64_t usable_memory_bytes(const std::string& root) {
  int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const std::string& folder : cgroup_folders(root, "memory")) {
    for (const char* file : {"/memory.max", "/memory.limit_in_bytes"}) {
      if (const int64_t limit = leading_number(folder + file); limit > 0) bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

}  // namespace ingot
