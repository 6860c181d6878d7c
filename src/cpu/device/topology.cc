#include "cpu/device/topology.h"

#include <hwy/targets.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#if HWY_ARCH_X86
#include <cpuid.h>
#endif

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>

#include "base/error.h"
#include "base/machine.h"
#include "base/text.h"

namespace ingot::cpu {
namespace {

struct IsaNames {
  std::string_view key, display;
};
constexpr std::array<IsaNames, 11> kIsaNames = {{{"ssse3", "SSSE3"},
                                                 {"avx2", "AVX2"},
                                                 {"avx2vnni", "AVX2 VNNI"},
                                                 {"avx512", "AVX-512"},
                                                 {"avx512vnni", "AVX-512 VNNI"},
                                                 {"avx512bf16", "AVX-512 VNNI BF16"},
                                                 {"amx", "AVX-512 VNNI BF16 AMX"},
                                                 {"neon", "NEON"},
                                                 {"neondot", "NEON dot product"},
                                                 {"neonbf16", "NEON dot product BF16"},
                                                 {"neoni8mm", "NEON dot product BF16 I8MM"}}};

std::string first_word(const std::string& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

#if HWY_ARCH_X86
// Of arch_prctl, since Linux 5.16.
constexpr int kGetSupportedState = 0x1021;
constexpr int kRequestState = 0x1023;
constexpr int kTileState = 18;

bool has_short_vnni() {
  std::array<unsigned, 4> leaf = {};
  __get_cpuid_count(7, 1, leaf.data(), &leaf[1], &leaf[2], &leaf[3]);
  return (leaf[0] & bit_AVXVNNI) != 0;
}

bool has_tiles() {
  uint64_t state = 0;
  constexpr unsigned kBf16AndInt8 = 1U << 22 | 1U << 25;
  std::array<unsigned, 4> leaf = {};
  __get_cpuid_count(7, 0, leaf.data(), &leaf[1], &leaf[2], &leaf[3]);
  return (leaf[3] & kBf16AndInt8) == kBf16AndInt8 && syscall(SYS_arch_prctl, kGetSupportedState, &state) == 0 &&
         (state >> kTileState & 1) != 0;
}
#endif

/// On Emerald Rapids, networks take twice as long with them as in FP32. Its tiles are what is quick.
bool has_slow_bf16_vectors() {
#if HWY_ARCH_X86
  return __builtin_cpu_is("intel");
#else
  return false;
#endif
}

}  // namespace

std::string_view to_string(Isa isa) { return kIsaNames[static_cast<int>(isa)].key; }
std::string_view display_name(Isa isa) { return kIsaNames[static_cast<int>(isa)].display; }

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas;
#if HWY_ARCH_X86
  // Highway still lists AVX where the kernel has XSAVE off, and so cannot run it.
  static const int64_t targets = __builtin_cpu_supports("avx2") ? hwy::SupportedTargets() : 0;
  if (__builtin_cpu_supports("ssse3")) isas.push_back(Isa::ssse3);
  if (targets & HWY_AVX2) isas.push_back(Isa::avx2);
  if ((targets & HWY_AVX2) && has_short_vnni()) isas.push_back(Isa::avx2_vnni);
  if (targets & HWY_AVX3) isas.push_back(Isa::avx512);
  if ((targets & HWY_AVX3) && __builtin_cpu_supports("avx512vnni")) isas.push_back(Isa::avx512_vnni);
  if (!isas.empty() && isas.back() == Isa::avx512_vnni && __builtin_cpu_supports("avx512bf16"))
    isas.push_back(Isa::avx512_bf16);
  if (!isas.empty() && has_bf16(isas.back()) && has_tiles()) isas.push_back(Isa::amx);
#else
  isas.push_back(Isa::neon);
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) isas.push_back(Isa::neon_dot);
  if (isas.back() == Isa::neon_dot && (getauxval(AT_HWCAP2) & HWCAP2_BF16)) isas.push_back(Isa::neon_bf16);
  if (isas.back() == Isa::neon_bf16 && (getauxval(AT_HWCAP2) & HWCAP2_I8MM)) isas.push_back(Isa::neon_i8mm);
#endif
  return isas;
}

Isa chosen_isa() {
  const std::vector<Isa> isas = supported_isas();
  INGOT_CHECK(!isas.empty(), device, "this CPU lacks SSSE3, the least that Ingot's kernels need");
  const char* cap = std::getenv("INGOT_CPU_ISA");
  if (!cap || !*cap) return isas.back() == Isa::avx512_bf16 && has_slow_bf16_vectors() ? Isa::avx512_vnni : isas.back();
  const int last = static_cast<int>(isas.front() == Isa::neon ? Isa::neon_i8mm : Isa::amx);
  std::vector<std::string> names;
  for (int i = static_cast<int>(isas.front()); i <= last; ++i) {
    if (kIsaNames[i].key == lower_case(cap)) return *std::prev(std::ranges::upper_bound(isas, static_cast<Isa>(i)));
    names.emplace_back(kIsaNames[i].key);
  }
  fail(ErrorCode::invalid_argument, "INGOT_CPU_ISA is '{}'; it must be one of {}", cap, join(names, ", "));
}

bool claim_tiles([[maybe_unused]] Isa isa) {
#if HWY_ARCH_X86
  if (isa != Isa::amx) return false;
  static const bool is_granted = syscall(SYS_arch_prctl, kRequestState, kTileState) == 0;
  return is_granted;
#else
  return false;
#endif
}

bool has_spare_adders() {
#if HWY_ARCH_X86
  // From Zen 3 on. Before it, an addition takes a multiplier's turn or one of its register ports.
  return __builtin_cpu_is("amd") && !__builtin_cpu_is("amdfam15h") && !__builtin_cpu_is("amdfam17h");
#else
  return false;
#endif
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

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

}  // namespace ingot::cpu
