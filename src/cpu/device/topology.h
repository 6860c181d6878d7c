// What this processor offers: caches and instruction sets.
#pragma once

#include <cstdint>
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

std::string processor_name();

}  // namespace ingot::cpu
