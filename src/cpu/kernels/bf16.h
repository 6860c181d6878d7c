// Products in BF16. Tensors stay float32, and their values are rounded on the way into a product.
#pragma once

#include "cpu/kernels/rows.h"

namespace ingot::cpu {

/// What these call a float of a product's factors is a word that holds two BF16, which are neighbours in depth.
struct Bf16Kernels {
  GemmKernel<float> gemm;
  /// Rounds each row's runs, and lays them end to end. A row of odd length ends in a 0, and up to 64 bytes after a row
  /// may be overwritten.
  void (*narrow)(const Runs& rows, float* output, int64_t pitch);
  /// Makes a panel of [`depth` / 2 rounded up, `columns` in whole vectors] words, which may start at `from`.
  void (*pack)(const float* from, int64_t pitch, int64_t depth, int64_t columns, float* panel);
  /// Leaves each row of weights as `narrow` would.
  void (*weigh)(const Weighing& weighing);
};

/// For an instruction set that `has_bf16`.
const Bf16Kernels& bf16_kernels(Isa isa);

}  // namespace ingot::cpu
