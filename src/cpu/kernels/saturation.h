// What keeps sums exact where the instruction for pairs of bytes can saturate.
#pragma once

#include <cstdint>
#include <span>

#include "cpu/kernels/gemm.h"

namespace ingot::cpu {

/// Two neighbouring inputs that add up to more than 256. No others can saturate, whatever their weights.
struct LargePair {
  int32_t place;  ///< Counts pairs, through all the rows.
  uint8_t first, second;
};

struct SaturationKernels {
  /// Appends those of a run that starts at pair `place`, and returns the new end; or null if they pass `limit`.
  LargePair* (*find)(const uint8_t* run, int64_t bytes, int64_t place, LargePair* end, const LargePair* limit);
  /// Adds what a product of `bounded_quads` lost of these pairs. Its first row starts at pair `place`.
  void (*mend)(const Gemm<int32_t>& gemm, int64_t width, std::span<const LargePair> pairs, int64_t place,
               int64_t row_pairs);
  /// Makes each of a panel's rows into the two of `masked_quads`.
  void (*split_signs)(const int32_t* panel, int64_t rows, int64_t width, int32_t* split);
};

const SaturationKernels& saturation_kernels(Isa isa);

}  // namespace ingot::cpu
