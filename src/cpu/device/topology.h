// What this processor offers: caches and instruction sets.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ingot::cpu {

/// Within one architecture, each includes those before it, except that AVX-512 does not include `avx2_vnni`.
enum class Isa : uint8_t {
  ssse3,
  avx2,
  avx2_vnni,
  avx512,
  avx512_vnni,
  avx512_bf16,
  amx,
  neon,
  neon_dot,
  neon_bf16,
  neon_i8mm
};

constexpr bool has_vnni(Isa isa) { return isa == Isa::avx2_vnni || (isa >= Isa::avx512_vnni && isa <= Isa::amx); }
constexpr bool has_bf16(Isa isa) { return isa == Isa::avx512_bf16 || isa == Isa::amx || isa >= Isa::neon_bf16; }

/// As `INGOT_CPU_ISA` spells it.
std::string_view to_string(Isa isa);
/// "AVX-512 VNNI".
std::string_view display_name(Isa isa);
/// All that this CPU runs, the best last.
std::vector<Isa> supported_isas();
/// The best that this CPU runs and `INGOT_CPU_ISA` allows.
Isa chosen_isa();

/// Whether `isa` is AMX, and Linux lets this process use it. Asking enlarges the frames of all its signal handlers, so
/// it waits for a layer that needs the tiles.
bool claim_tiles(Isa isa);

/// Whether a core can add vectors at full speed beside multiplying them.
bool has_spare_adders();

/// Bytes of data cache that one core has to itself.
struct Caches {
  int64_t l1 = 32 << 10;
  int64_t l2 = 512 << 10;
};
const Caches& caches();

std::string processor_name();

}  // namespace ingot::cpu
