// Products in BF16. Tensors stay float32, and their values are rounded on the way into a product.
#pragma once

#include "cpu/kernels/gemm.h"

namespace ingot::cpu {

/// Rounds each row's runs of floats, and lays them end to end. A row of odd length ends in a 0.
struct Narrowing {
  int64_t rows;
  const float* input;  ///< Used if there is no table.
  int64_t input_pitch = 0;
  const void* const* table = nullptr;
  int64_t segments = 1;
  int64_t length;
  int64_t offset = 0;
  float* output;  ///< Up to 64 bytes after a row may be overwritten.
  int64_t output_pitch = 0;
};

/// What these call a float of a product's factors is a word that holds two BF16, which are neighbours in depth.
struct Bf16Kernels {
  GemmKernel<float> gemm;
  void (*narrow)(const Narrowing& narrowing);
  /// Makes a panel of [`depth` / 2 rounded up, `columns` in whole vectors] words, which may start at `from`.
  void (*pack)(const float* from, int64_t pitch, int64_t depth, int64_t columns, float* panel);
  /// As `RowKernels::exponentiate`, to BF16's precision. It leaves the row's start as `narrow` would, in whole vectors.
  float (*exponentiate)(float* row, int64_t length);
};

/// For an instruction set that `has_bf16`.
const Bf16Kernels& bf16_kernels();

}  // namespace ingot::cpu
