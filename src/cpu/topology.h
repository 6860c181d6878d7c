// What this machine offers: cores, caches and instruction sets.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ingot::cpu {

/// Within one architecture, each includes those before it.
enum class Isa : uint8_t { ssse3, avx2, avx512, avx512_vnni, neon, neon_dot };

/// As `INGOT_CPU_ISA` spells it.
std::string_view to_string(Isa isa);
/// "AVX-512 VNNI".
std::string_view display_name(Isa isa);
/// All that this CPU runs, the best last.
std::vector<Isa> supported_isas();
/// The best that this CPU runs and `INGOT_CPU_ISA` allows.
Isa chosen_isa();

/// Bytes of data cache that one core has to itself.
struct Caches {
  int64_t l1 = 32 << 10;
  int64_t l2 = 512 << 10;
};
const Caches& caches();

/// The CPUs of the calling thread's affinity mask. Second hardware threads of a core come after all the first ones.
std::vector<int> allowed_cores();
/// The tightest CPU quota on this process's cgroups and their parents, in cores, rounded up.
/// `root` stands before /proc and /sys.
std::optional<int> cgroup_core_limit(const std::string& root = "");
/// How many threads can run at once.
int usable_core_count();

std::string processor_name();
size_t physical_memory_bytes();

}  // namespace ingot::cpu
