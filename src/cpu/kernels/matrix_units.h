// Products on instructions that multiply small matrices. Each exists on one architecture only.
#pragma once

#include "cpu/kernels/gemm.h"
#include "cpu/kernels/integer.h"

namespace ingot::cpu {

/// AMX, for `IntegerFactors::unsigned_quads` and for `Bf16Kernels`. The smallest calls go to the vector kernels, and so
/// do those with a table.
void multiply_bytes_in_tiles(const Gemm<int32_t>& gemm);
void multiply_to_codes_in_tiles(const CodesGemm& gemm);
void multiply_bf16_in_tiles(const Gemm<float>& gemm);
inline constexpr int64_t kTileStripRows = 32;

/// I8MM, for `IntegerFactors::signed_octets`.
void multiply_octets(const Gemm<int32_t>& gemm);

}  // namespace ingot::cpu
