// Weights of 2, 4 or 8 bits.
#pragma once

#include <cstdint>

#include "cpu/device/topology.h"

namespace ingot::cpu {

/// `width` columns, in whole vectors. Each block is a row of scales, one of zero points, and then rows of words that
/// each hold the next codes of a column, low bits first.
struct PackedPanel {
  const uint32_t* words;
  int64_t width, depth, block;
};

struct PackedKernels {
  /// Writes [depth, width].
  void (*unpack)(const PackedPanel& panel, float* weights);
  /// Writes `width` sums.
  void (*multiply_row)(const PackedPanel& panel, const float* row, float* sums);
};

PackedKernels packed_kernels(Isa isa, int64_t bits);

}  // namespace ingot::cpu
