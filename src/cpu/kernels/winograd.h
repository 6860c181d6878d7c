// The transforms of Winograd's minimal filtering F(m, r), on tiles of m + r - 1 pixels a side.
// The interpolation points are 0, 1, -1, 2, -2, 1/2, -1/2, as many as the tile needs, and last infinity.
#pragma once

#include <bit>
#include <cstdint>

#include "cpu/kernels/gemm.h"

namespace ingot::cpu {

inline constexpr int kLargestTile = 8;
inline constexpr int kLargestFilter = 5;
inline constexpr double kWinogradPoints[kLargestTile - 1] = {0, 1, -1, 2, -2, 0.5, -0.5};

/// One tile of pixels to its positions.
struct InputTile {
  /// Each row's pixel in column `first_column`. A row outside the picture points to padding.
  const void* rows[kLargestTile];
  int64_t column_step;           ///< In elements.
  int first_column, end_column;  ///< The others are outside the picture.
  int64_t channels;
  void* positions;        ///< Written in whole vectors.
  int64_t position_step;  ///< In words of four bytes.
  bool is_signed;         ///< For 8-bit pixels.
  int16_t zero_point;
  /// For floats: what each channel's square counts for in an energy. Readable for whole vectors.
  const float* importance;
  int64_t upcoming;  ///< If not 0, the pixels this many bytes further on are fetched meanwhile.
};

/// One tile's positions to its pixels: clamp(result + bias + addend) for floats, and plain sums for integers.
struct OutputTile {
  const void* positions;  ///< Read in whole vectors, at each of the `position_offsets`.
  const int64_t* position_offsets;
  int64_t channels;
  int rows, columns;  ///< Those inside the picture.
  const float* bias;  ///< Readable for whole vectors.
  Clamp clamp;
  const float* addend;  ///< May be null.
  int64_t addend_row_step, addend_column_step;
  void* output;
  int64_t row_step, column_step;
};

struct WinogradKernels {
  /// For floats it returns the tile's energy: the sum of all its squares, each times its `importance`.
  float (*input)(const InputTile& tile);
  void (*output)(const OutputTile& tile);
  /// For floats: the energies of single pixels.
  void (*energies)(const float* const* pixels, int count, int64_t channels, const float* importance, float* results);
};

/// `side` is 4, 6 or 8. `outputs` is m, at least 2, for a filter of 3 to `kLargestFilter` taps a side.
WinogradKernels winograd_kernels(Isa isa, int side, int outputs);

/// The same along one axis, for a tile of `kLargestTile` pixels: the `rows` of an `InputTile`, and the `columns` of an
/// `OutputTile`.
WinogradKernels line_winograd_kernels(Isa isa, int outputs);

/// For 3x3 filters and a `side` of 4 or 6. Bytes are transformed to int16, and the weights are scaled so that theirs
/// are whole too. The sums wrap around at 32 bits; they come out exact if they have `integer_sum_shift` bits to spare.
WinogradKernels integer_winograd_kernels(Isa isa, int side);
/// What the weights are multiplied by, along each axis.
constexpr int integer_filter_scale(int side) { return side == 4 ? 2 : 24; }
/// The part of that scale which the point at infinity gets only in the output transform, so that its weights fit int16.
constexpr int integer_last_scale(int side) { return side == 4 ? 1 : 4; }
constexpr int integer_sum_shift(int side) { return 2 * std::countr_zero<unsigned>(integer_filter_scale(side)); }

}  // namespace ingot::cpu
