// The transforms of Winograd's minimal filtering F(m, r), on tiles of m + r - 1 pixels a side.
// The interpolation points are 0, 1, -1, 2, -2, 1/2, -1/2, as many as the tile needs, and last infinity.
#pragma once

#include <cstdint>

#include "cpu/kernels/gemm.h"

namespace ingot::cpu {

inline constexpr int kLargestTile = 8;
inline constexpr int kLargestFilter = 5;
inline constexpr double kWinogradPoints[kLargestTile - 1] = {0, 1, -1, 2, -2, 0.5, -0.5};

/// One tile of pixels to its positions. Steps count floats.
struct InputTile {
  /// Each row's pixel in column `first_column`. A row outside the picture points to zeros.
  const float* rows[kLargestTile];
  int64_t column_step;
  int first_column, end_column;  ///< The others are outside the picture.
  int64_t channels;
  float* positions;  ///< Written in whole vectors.
  int64_t position_step;
};

/// One tile's positions to its pixels: clamp(result + bias + addend).
struct OutputTile {
  const float* positions;  ///< Read in whole vectors, at each of the `position_offsets`.
  const int64_t* position_offsets;
  int64_t channels;
  int rows, columns;  ///< Those inside the picture.
  const float* bias;  ///< Readable for whole vectors.
  Clamp clamp;
  const float* addend;  ///< May be null.
  int64_t addend_row_step, addend_column_step;
  float* output;
  int64_t row_step, column_step;
};

struct WinogradKernels {
  void (*input)(const InputTile& tile);
  void (*output)(const OutputTile& tile);
};

/// `side` is 4, 6 or 8. `outputs` is m, at least 2, for a filter of 3 to `kLargestFilter` taps a side.
WinogradKernels winograd_kernels(Isa isa, int side, int outputs);

}  // namespace ingot::cpu
