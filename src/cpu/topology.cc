#include "cpu/topology.h"

#include <hwy/targets.h>
#include <sched.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>

#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"

namespace ingot::cpu {
namespace {

struct IsaNames {
  std::string_view key, display;
};
constexpr std::array<IsaNames, 6> kIsaNames = {{{"ssse3", "SSSE3"},
                                                {"avx2", "AVX2"},
                                                {"avx512", "AVX-512"},
                                                {"avx512vnni", "AVX-512 VNNI"},
                                                {"neon", "NEON"},
                                                {"neondot", "NEON dot product"}}};

/// The number that a file of /sys starts with; 0 if there is none.
int64_t leading_number(const std::string& path) {
  int64_t number = 0;
  std::ifstream(path) >> number;
  return number;
}

std::string first_word(const std::string& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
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

std::string_view to_string(Isa isa) { return kIsaNames[static_cast<int>(isa)].key; }
std::string_view display_name(Isa isa) { return kIsaNames[static_cast<int>(isa)].display; }

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas;
#if HWY_ARCH_X86
  static const int64_t targets = hwy::SupportedTargets();
  if (__builtin_cpu_supports("ssse3")) isas.push_back(Isa::ssse3);
  if (targets & HWY_AVX2) isas.push_back(Isa::avx2);
  if (targets & HWY_AVX3) isas.push_back(Isa::avx512);
  if ((targets & HWY_AVX3) && __builtin_cpu_supports("avx512vnni")) isas.push_back(Isa::avx512_vnni);
#else
  isas.push_back(Isa::neon);
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) isas.push_back(Isa::neon_dot);
#endif
  return isas;
}

Isa chosen_isa() {
  const std::vector<Isa> isas = supported_isas();
  INGOT_CHECK(!isas.empty(), device, "this CPU lacks SSSE3, the least that Ingot's kernels need");
  const char* cap = std::getenv("INGOT_CPU_ISA");
  if (!cap || !*cap) return isas.back();
  const int last = static_cast<int>(isas.front() == Isa::neon ? Isa::neon_dot : Isa::avx512_vnni);
  std::vector<std::string> names;
  for (int i = static_cast<int>(isas.front()); i <= last; ++i) {
    if (kIsaNames[i].key == lower_case(cap)) return std::min(static_cast<Isa>(i), isas.back());
    names.emplace_back(kIsaNames[i].key);
  }
  fail(ErrorCode::invalid_argument, "INGOT_CPU_ISA is '{}'; it must be one of {}", cap, join(names, ", "));
}

const Caches& caches() {
  static const Caches sizes = [] {
    Caches found;
    for (int index = 0; index < 4; ++index) {
      const std::string folder = fmt::format("/sys/devices/system/cpu/cpu0/cache/index{}/", index);
      const int64_t bytes = leading_number(folder + "size") << 10;
      if (bytes <= 0 || first_word(folder + "type") == "Instruction") continue;
      const int64_t level = leading_number(folder + "level");
      if (level == 1) found.l1 = bytes;
      // A larger second level is shared by a cluster of cores.
      if (level == 2) found.l2 = std::clamp<int64_t>(bytes, 128 << 10, 2 << 20);
    }
    return found;
  }();
  return sizes;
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
  std::ifstream groups(root + "/proc/self/cgroup");
  // Lines are "id:controllers:path". Version 2 has one line, with no controllers.
  for (std::string id, controllers, path;
       std::getline(groups, id, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    if (!controllers.empty() && fmt::format(",{},", controllers).find(",cpu,") == std::string::npos) continue;
    // A container may see its own group as the root of the mount, so every ancestor is tried.
    for (size_t end = path.size(); end != std::string::npos; end = path.rfind('/')) {
      path.resize(end);
      const auto quota = quota_in(fmt::format("{}/sys/fs/cgroup/{}{}", root, controllers, path));
      if (quota) limit = std::min(*quota, limit.value_or(*quota));
    }
  }
  return limit;
}

int usable_core_count() {
  const int allowed = static_cast<int>(allowed_cores().size());
  return std::min(allowed, cgroup_core_limit().value_or(allowed));
}

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

size_t physical_memory_bytes() { return static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)); }

}  // namespace ingot::cpu
